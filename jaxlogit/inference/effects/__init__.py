"""Average marginal effects, adjusted risks and intervals on predictions."""
