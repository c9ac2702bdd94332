"""Scorecards: the table of bins, the points card, rating grades, and the screening of candidates."""
