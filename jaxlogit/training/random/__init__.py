"""What a fit learns about its random effects before it starts, and what it refuses."""
