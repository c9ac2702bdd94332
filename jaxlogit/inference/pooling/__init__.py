"""Pools the fits of imputed copies by Rubin's rules."""
