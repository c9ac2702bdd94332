"""Inference that is particular to random effects and latent classes."""
