"""From a formula and a table to a design matrix. Nothing here imports JAX."""
