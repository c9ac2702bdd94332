# Who came to learn the result of an HIV test, in 119 villages of Malawi, when some were offered a
# small payment for it. Villages differ, so each has an intercept of its own. See
# docs/random-effects.md.
data:
  path: ../data/hiv_results.csv
model:
  formula: got_result ~ incentive + distance + age + (1 | village)
inference:
  term_tests: true
  effects: true
