"""The test of a nested logit against the conditional logit, whose dissimilarities are all 1."""

from jaxlogit.errors import InputError
from jaxlogit.inference.covariance.estimators import estimator_of
from jaxlogit.inference.wald import RATIO, HypothesisTest
from jaxlogit.likelihoods import conditional
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.nested import is_nested
from jaxlogit.training.solution import Solution


def adds_nests(larger: Solution, smaller: Solution) -> bool:
    family = larger.training.family
    is_plain_nested = is_nested(family.likelihood) and not family.is_latent
    return is_plain_nested and smaller.training.family == Family(conditional)


def ratio_test_of_nests(larger: Solution, smaller: Solution, n_slopes: int) -> HypothesisTest:
    """Test the dissimilarities, together with `n_slopes` that only the larger model has."""
    if not estimator_of(larger.settings).trusts_likelihood or larger.training.learned.any():
        name = larger.training.family.likelihood.parameters[0].name
        raise InputError(
            "a likelihood-ratio test is not valid with robust standard errors or learned encodings. "
            f'Test the dissimilarities of the nested model, as in `wald_test("{name} = 1")`.'
        )
    rise = larger.optimum.log_likelihood - smaller.optimum.log_likelihood
    df = n_slopes + larger.training.family.n_ancillary
    return HypothesisTest.of(RATIO, df, max(0.0, 2 * rise))
