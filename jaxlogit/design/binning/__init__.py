"""Bins of numbers and groups of levels: their histograms, and the best of them."""
