"""Conversions between probabilities, odds and log-odds, for numbers or arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from jaxlogit.errors import InputError


def _within(values: ArrayLike, highest: float, rule: str) -> Any:
    numbers = np.asarray(values, np.float64)
    if len(outside := numbers[(numbers < 0) | (numbers > highest)]):
        raise InputError(f"{rule}, and {outside[0]:g} was given.")
    return numbers


def probability_to_log_odds(probability: ArrayLike) -> Any:
    return logit(_within(probability, 1, "a probability lies between 0 and 1"))


def probability_to_odds(probability: ArrayLike) -> Any:
    return log_odds_to_odds(probability_to_log_odds(probability))


def odds_to_log_odds(odds: ArrayLike) -> Any:
    with np.errstate(divide="ignore"):
        return np.log(_within(odds, np.inf, "odds are at least 0"))


def odds_to_probability(odds: ArrayLike) -> Any:
    return expit(odds_to_log_odds(odds))


def log_odds_to_odds(log_odds: ArrayLike) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(log_odds)


def log_odds_to_probability(log_odds: ArrayLike) -> Any:
    return expit(log_odds)


def apply_coefficient(probability: ArrayLike, coefficient: ArrayLike, change: ArrayLike = 1) -> Any:
    """Return what `probability` becomes when a term with `coefficient` rises by `change`."""
    return expit(probability_to_log_odds(probability) + np.multiply(coefficient, change))
