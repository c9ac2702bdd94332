# A points scorecard of the Lending Club loans. docs/scorecard-tutorial.md goes through it.
data:
  path: ../data/lending_club.csv
  derive:
    loan_to_income: funded_amnt / maximum(annual_inc, 10000)
model:
  formula: >
    Class ~ int_rate + term + verification_status + loan_to_income + annual_inc + emp_length
    + delinq_2yrs + inq_last_6mths + revol_util + open_il_12m + all_util
  event: bad
  select: {by: aic}
encodings:
  "*": {kind: woe, bins: optimal, monotone: increasing, max_bins: 8}
  annual_inc: {kind: woe, bins: optimal, monotone: decreasing, max_bins: 8}
scorecard: {points: 600, odds: 50, pdo: 20, reasons: 3, grades: 6}
split: {kind: holdout, test: 0.3, seed: 0}
