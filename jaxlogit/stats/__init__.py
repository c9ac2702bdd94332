"""Estimation and inference on arrays: aliasing, separation, covariance, intervals, metrics."""
