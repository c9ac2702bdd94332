"""Fixed effects that are absorbed: estimated with the slopes, but never given columns."""
