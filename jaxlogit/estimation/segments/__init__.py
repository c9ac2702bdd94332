"""Maximum likelihood for latent classes: each unit belongs to one of a few unobserved segments."""
