"""Scoring that averages over random effects or latent classes."""
