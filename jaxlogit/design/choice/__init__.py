"""What a model of choices adds to a recipe."""
