# Which Lending Club loans went bad? 9,857 loans from the first quarter of 2016.
data:
  path: ../data/lending_club.csv
  derive:
    loan_to_income: funded_amnt / maximum(annual_inc, 10000)
model:
  formula: >
    Class ~ int_rate + term + verification_status + loan_to_income
    + inq_last_6mths + open_il_12m + all_util
  event: bad
encodings:
  verification_status: {reference: Not_Verified}
split:
  kind: holdout
  test: 0.3
  seed: 0
evaluation:
  threshold: 0.1  # one loan in 19 goes bad, so almost none reaches 0.5
