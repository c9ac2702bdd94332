"""The kernels' compiler options leave the functions that a likelihood may use right."""

import gc
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxlogit.core import compiling, kernel_store
from jaxlogit.core.compiling import kernel
from jaxlogit.core.matrix import DesignShape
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
            Job(on_cpu=True, family=Family(logit), shape=DesignShape(1, 1, n_slots, range(0))), x
        )
    for values, (ours, theirs) in zip(found, pairs, strict=True):
        np.testing.assert_allclose(values, theirs(x), rtol=1e-12, atol=1e-14, err_msg=str(ours))


def test_only_so_many_kernels_are_kept(monkeypatch):
    monkeypatch.setattr(compiling, "MOST_KERNELS", 3)
    monkeypatch.setattr(compiling, "_slots", {})
    monkeypatch.setenv("JAXLOGIT_CACHE", "off")
    doubled, client = compiling.jitted()(lambda x: 2 * x), jax.local_devices()[0].client
    gc.collect()
    before = len(client.live_executables())
    for size in range(1, 12):
        assert np.asarray(doubled(np.ones(size))).sum() == 2 * size
    gc.collect()
    assert len(client.live_executables()) <= before + 3


def test_kernels_on_disk_are_private_bounded_and_keyed_by_what_they_compute(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXLOGIT_CACHE", str(tmp_path))
    monkeypatch.setattr(compiling, "_slots", {})

    def stored():
        return sorted((tmp_path / "jaxlogit").iterdir())

    for factor, count in ((2.0, 1), (3.0, 2), (2.0, 2)):
        assert compiling.jitted()(lambda x, f=factor: f * x)(np.ones(1)) == factor
        assert len(stored()) == count
    monkeypatch.setattr(kernel_store, "MOST_BYTES", 1.5 * stored()[0].stat().st_size)
    compiling.jitted()(lambda x: 5 * x)(np.ones(1))
    assert len(stored()) == 1
    (tmp_path / "jaxlogit").chmod(0o777)
    assert kernel_store.folder() is None
