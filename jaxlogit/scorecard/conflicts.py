"""Selection, a card and a stated event rate each presume a model of fixed coefficients."""

from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError


def check_fixed_coefficients(recipe: Recipe) -> None:
    """Refuse those settings for a model that has more to it than that."""
    settings = recipe.settings
    further_parts = {
        "random effects": recipe.random_terms,
        "absorbed factors": recipe.absorbed,
        "latent segments": settings.model.segments,
    }
    part = next((name for name, present in further_parts.items() if present), None)
    if part is None:
        return
    if settings.model.select:
        raise InputError(
            f"AIC and BIC compare models by their number of parameters, which says too little "
            f"of a model with {part}. Choose the terms yourself, or do without those.",
            "model.select",
        )
    if settings.scorecard:
        raise InputError(
            f"a card is the sum of points for bins, and has no place for {part}. Enter a "
            "factor as an ordinary term, or remove this.",
            "scorecard",
        )
    if settings.model.event_rate:
        raise InputError(
            f"with {part}, sampling by the outcome does not move just one intercept. "
            "Remove this, or do without those.",
            "model.event_rate",
        )
