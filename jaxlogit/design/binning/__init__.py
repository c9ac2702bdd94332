"""Bins of numbers and groups of levels: their names, their histograms, and the best of them."""
