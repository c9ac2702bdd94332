"""Likelihoods: pure JAX functions of one row, and the record that describes one."""

from jaxlogit.likelihoods.builtin import cloglog, conditional, logit, multinomial, ordinal, probit
from jaxlogit.likelihoods.record import Likelihood, Parameter

__all__ = [
    "Likelihood",
    "Parameter",
    "cloglog",
    "conditional",
    "logit",
    "multinomial",
    "ordinal",
    "probit",
]
