"""What a fit says beyond its estimates: standard errors, tests, effects and diagnostics."""
