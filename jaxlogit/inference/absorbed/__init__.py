"""Inference that has to allow for absorbed effects, or for dummies of few rows each."""
