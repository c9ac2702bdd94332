"""Partial proportional odds: some terms have a coefficient of their own at each cutpoint.

A row then has one more linear predictor for each cutpoint, which is subtracted from it. So any
likelihood of one predictor and cutpoints can be given such terms, and stays as it was written.
"""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.likelihoods.record import Likelihood

NON_PROPORTIONAL = "model.non_proportional"
AT_CUTPOINTS = "(at cutpoints)"
"""Stands for the formula of the further predictors."""

PartialOdds = Literal["fitting", "scoring"] | None
"""A row's cutpoints may cross. A fit takes them as they are, which keeps its likelihood concave.
Scoring puts them in order, so that no class has a negative probability. A separated fit has
infinite cutpoints, whose finite parts have no order, so it is scored as it was fitted."""


def partial_odds_of(likelihood: Likelihood, n_classes: int, terms: list[str]) -> PartialOdds:
    """Return a family's `partial_odds`, having refused a model that cannot have them."""
    if not terms:
        return None
    has_cutpoints = any(p.constraint == "cutpoints" for p in likelihood.parameters)
    if not has_cutpoints or likelihood.per_class or likelihood.predictors or likelihood.grouped:
        raise InputError(
            "this is for an ordinal model of single rows, with one linear predictor and cutpoints, "
            f"and the {likelihood.name} likelihood is not one. Set `likelihood: ordinal`, or "
            "remove it.",
            NON_PROPORTIONAL,
        )
    if n_classes < 3:
        raise InputError(
            "two classes have one cutpoint, so their odds are always proportional. Remove it.",
            NON_PROPORTIONAL,
        )
    return "fitting"


def folded(z: Any, n_predictors: int, cutpoints: slice | None, mode: PartialOdds) -> Any:
    """Return a row's `z` as the likelihood takes it: one predictor, and the row's own cutpoints."""
    assert cutpoints is not None
    ancillary = z[n_predictors:]
    own = ancillary[cutpoints] - z[1:n_predictors]
    own = jnp.sort(own) if mode == "scoring" else own
    return jnp.concatenate([z[:1], ancillary[: cutpoints.start], own, ancillary[cutpoints.stop :]])


def row_cutpoints(z: np.ndarray, n_predictors: int, cutpoints: slice | None) -> np.ndarray:
    """Return each row's cutpoints less its predictors, from `z` of shape (size, rows).

    For the ordinal logit, these are the log-odds of being at or below each class but the last.
    """
    own = z[n_predictors:][cutpoints] - z[0]
    return own - z[1:n_predictors] if n_predictors > 1 else own
