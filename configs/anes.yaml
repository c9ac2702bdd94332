# Party identification in the 1996 American National Election Study: a multinomial model.
# PID runs from 0 (strong Democrat) to 6 (strong Republican).
data:
  path: ../data/anes96.csv
model:
  formula: PID ~ log(popul + 0.1) + selfLR + age + educ + income
  baseline: 0
