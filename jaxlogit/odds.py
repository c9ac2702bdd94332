"""Conversions between probabilities, odds and log-odds, for numbers or arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from jaxlogit.errors import InputError


def _within(values: ArrayLike, highest: float, rule: str) -> Any:
    numbers = np.asarray(values, np.float64)
    outside = numbers[(numbers < 0) | (numbers > highest)]
    if len(outside):
        raise InputError(f"{rule}, and {outside[0]:g} was given.")
    return numbers


def probability_to_log_odds(probability: ArrayLike) -> Any:
    """Return the log-odds, log(p / (1 - p)).

    Parameters
    ----------
    probability : a number from 0 to 1, or an array of them.

    Examples
    --------
    >>> float(probability_to_log_odds(0.5))
    0.0
    """
    return logit(_within(probability, 1, "a probability lies between 0 and 1"))


def probability_to_odds(probability: ArrayLike) -> Any:
    """Return the odds, p / (1 - p).

    Parameters
    ----------
    probability : a number from 0 to 1, or an array of them.

    Examples
    --------
    >>> float(probability_to_odds(0.5))
    1.0
    """
    return log_odds_to_odds(probability_to_log_odds(probability))


def odds_to_log_odds(odds: ArrayLike) -> Any:
    """Return the natural logarithm of odds.

    Parameters
    ----------
    odds : a number of at least 0, or an array of them.

    Examples
    --------
    >>> float(odds_to_log_odds(1))
    0.0
    """
    with np.errstate(divide="ignore"):
        return np.log(_within(odds, np.inf, "odds are at least 0"))


def odds_to_probability(odds: ArrayLike) -> Any:
    """Return the probability, odds / (1 + odds).

    Parameters
    ----------
    odds : a number of at least 0, or an array of them.

    Examples
    --------
    >>> float(odds_to_probability(1))
    0.5
    """
    return expit(odds_to_log_odds(odds))


def log_odds_to_odds(log_odds: ArrayLike) -> Any:
    """Return the odds. Of a logit's coefficient, this gives the odds ratio.

    Parameters
    ----------
    log_odds : any number, or an array of them.

    Examples
    --------
    >>> float(log_odds_to_odds(0))
    1.0
    """
    with np.errstate(over="ignore"):
        return np.exp(log_odds)


def log_odds_to_probability(log_odds: ArrayLike) -> Any:
    """Return the probability, 1 / (1 + exp(-log_odds)).

    Parameters
    ----------
    log_odds : any number, or an array of them.

    Examples
    --------
    >>> float(log_odds_to_probability(0))
    0.5
    """
    return expit(log_odds)


def apply_coefficient(probability: ArrayLike, coefficient: ArrayLike, change: ArrayLike = 1) -> Any:
    """Return what `probability` becomes when a term with `coefficient` rises by `change`.

    Parameters
    ----------
    probability : the probability before the change.
    coefficient : the term's coefficient in a logit, which is a log odds ratio.
    change : how much the term rises.

    Examples
    --------
    >>> round(float(apply_coefficient(0.2, np.log(2), change=2)), 3)
    0.5
    """
    return expit(probability_to_log_odds(probability) + np.multiply(coefficient, change))
