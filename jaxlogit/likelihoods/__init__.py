"""Likelihoods: pure JAX functions of one row, and the record that describes one."""

from jaxlogit.likelihoods.builtin import cloglog, conditional, logit, multinomial, ordinal, probit
from jaxlogit.likelihoods.conformance import check_likelihood
from jaxlogit.likelihoods.record import Likelihood, Parameter

__all__ = [
    "Likelihood",
    "Parameter",
    "check_likelihood",
    "cloglog",
    "conditional",
    "logit",
    "multinomial",
    "ordinal",
    "probit",
]
