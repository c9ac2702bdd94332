"""Decides whether the data are separated, and fits the limit if they are."""
