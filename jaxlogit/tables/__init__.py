"""From a file or a frame to a design matrix. Nothing here imports JAX."""
