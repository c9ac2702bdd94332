"""Learns the outcome, the groups and the encodings from the training rows, and fits them."""
