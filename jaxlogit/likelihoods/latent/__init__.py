"""Random effects as a part of a likelihood, and the rules that integrate them."""
