"""What the form of a likelihood lets a fit skip. None of it changes a result."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.likelihoods.builtin import conditional, is_built_in, logit, multinomial
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.record import Likelihood


def _squares_within(eta: Any, y: Any, present: Any) -> Any:
    mean = jnp.where(present, eta[:, 0], 0.0).sum() / present.sum()
    return -0.5 * jnp.where(present, (eta[:, 0] - mean) ** 2, 0.0).sum()


_SQUARES_WITHIN = Family(Likelihood(_squares_within, grouped=True, relative=True))


def gram_family(family: Family, few_rows: bool) -> tuple[Family, float]:
    """Return a family whose information at zero, times the number, starts with the block X'X.

    Of matched sets, that is X'X within the sets. A kernel takes longer to compile than a few rows
    take to sum, so where it can this is one that the fit needs anyway.
    """
    if family.likelihood == conditional:
        return family, 4.0
    if family.likelihood.relative:
        return _SQUARES_WITHIN, 1.0
    if few_rows and family.likelihood == multinomial:
        return family, family.n_classes**2 / family.n_predictors
    return Family(logit), 4.0


def information_with_no_slopes(family: Family, shares: Array) -> Array | None:
    """Return the information that every row has at the start, if it is known without a pass.

    Other links of two classes take the logit's, which is near enough for the first steps.
    """
    if family.likelihood == multinomial:
        return family.start_information(shares)
    if not is_single_link(family):
        return None
    return family.start_information(shares) if family.likelihood.start else np.array([[0.25]])


def is_single_link(family: Family) -> bool:
    """Say whether each row is one binary case whose probability is a function of one predictor."""
    single = not (family.trials or family.likelihood.grouped)
    return single and family.size == 1 and family.n_classes == 2


def classes_share_columns(family: Family) -> bool:
    """Say whether the parameters are one set of coefficients for each of many classes."""
    alone = not (family.likelihood.predictors or family.n_ancillary)
    return family.likelihood.per_class and alone and family.size > 2


def depends_on_class_alone(family: Family) -> bool:
    """Say whether, with no slopes and no offset, all the cases of a class are alike."""
    return bool(family.n_classes) and not (family.likelihood.columns or family.likelihood.grouped)


def rises_with_one_predictor(family: Family) -> bool:
    """Say whether probabilities are monotone functions of a single linear predictor."""
    return family.size == 1 and family.concave


def latent_variance(family: Family) -> float | None:
    """Return the variance of the error in the model's threshold form, if it has a known one."""
    logistic = math.pi**2 / 3
    variances = {"logit": logistic, "ordinal": logistic, "probit": 1.0, "cloglog": logistic / 2}
    return variances.get(family.likelihood.name) if is_built_in(family.likelihood) else None
