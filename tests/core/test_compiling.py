"""The kernels' compiler options leave the functions that a likelihood may use right."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxlogit.core.compiling import kernel
from jaxlogit.core.matrix import Layout
from jaxlogit.likelihoods import logit
from jaxlogit.likelihoods.family import Family

PLAIN = (
    "exp expm1 log log1p sqrt cbrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh"
)
SPECIAL = "erf erfc erfinv ndtr ndtri log_ndtr gammaln digamma expit logit i0e i1e"


class Job(SimpleNamespace):
    __hash__ = object.__hash__


@pytest.mark.parametrize("n_slots", [0, 1])
def test_special_functions_agree_with_scipy(n_slots):
    pairs = [(getattr(jnp, name), getattr(np, name)) for name in PLAIN.split()]
    pairs += [
        (getattr(jax.scipy.special, name), getattr(special, name)) for name in SPECIAL.split()
    ]
    pairs += [
        (lambda x: x**x, lambda x: x**x),
        (lambda x: jnp.arctan2(x, 2), lambda x: np.arctan2(x, 2)),
    ]
    x = np.linspace(0.01, 0.99, 1024)
    compiled = kernel()(lambda job, x: [ours(x) for ours, _ in pairs])
    with jax.enable_x64():
        found = compiled(
            Job(on_cpu=True, family=Family(logit), layout=Layout(1, 1, n_slots, range(0))), x
        )
    for values, (ours, theirs) in zip(found, pairs, strict=True):
        np.testing.assert_allclose(values, theirs(x), rtol=1e-12, atol=1e-14, err_msg=str(ours))
