# Which of four brands of yogurt 100 households bought, on 2,412 occasions: a conditional logit
# from a wide file, with standard errors by household and two scenarios. See docs/choice.md.
data:
  path: ../data/yogurt.csv
  wide: {alternative: brand, pattern: "{variable}.{alternative}"}
model:
  formula: choice ~ brand + price + feat
split: {kind: holdout, test: 0.2, group: id}
inference:
  covariance: cluster
  cluster: id
  contrasts: ["-feat / price"]
choice:
  price: price
  scenarios:
    cheaper dannon:
      change: {price: {dannon: price * 0.9}}
    no hiland:
      without: [hiland]
