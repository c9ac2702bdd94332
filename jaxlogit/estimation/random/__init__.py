"""Maximum likelihood for models with random effects."""
