# The teams of the 2005 NCAA tournament in four tiers of 16, from 0 (the last) to 3 (the first).
# See data/README.md for the file.
data:
  path: ../data/ncaa.txt
  derive:
    tier: (64 - No) // 16
model:
  formula: tier ~ PTS + REB + AST + TO + `A.T` + STL + BLK + PF + FG + FT + X3P
