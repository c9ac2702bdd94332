"""Fits that are judged on rows they did not see: holdouts, folds and thresholds."""
