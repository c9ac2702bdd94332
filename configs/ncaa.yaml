# Which teams made the top half of the 2005 NCAA tournament? See data/README.md for the file.
data:
  path: ../data/ncaa.txt
  derive:
    top_half: where(No <= 32, 1, 0)
model:
  formula: top_half ~ PTS + REB + AST + TO + `A.T` + STL + BLK + PF + FG + FT + X3P
