"""From rows and estimates to linear predictors and probabilities."""
