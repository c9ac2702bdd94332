"""Times small fits against statsmodels: one at a time, and 5,000 in one call of the pure layer."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from timing import Row, warm_times
from workloads import dense

import jaxlogit as jl
from jaxlogit import pure
from jaxlogit.likelihoods import logit
from jaxlogit.model.model import result_of


def against_statsmodels(work, ours, theirs, rounds=5):
    own, other = warm_times(ours, theirs, rounds=rounds, seconds=0.4)
    return Row(work, own, "statsmodels", other)


def one_at_a_time(n_rows, n_columns):
    work, size = dense(n_rows, n_columns), f"{n_rows:,} x {n_columns}"
    frame = pd.DataFrame(work.X).add_prefix("x")
    formula = f"y ~ {' + '.join(frame)}"
    frame["y"] = work.y
    yield against_statsmodels(
        f"{size}, by formula",
        lambda: result_of(jl.fit(formula, frame)).estimates.std_errors,
        lambda: smf.logit(formula, frame).fit(disp=False).bse,
    )

    def theirs():
        return sm.Logit(work.y, sm.add_constant(work.X)).fit(disp=False).bse

    yield against_statsmodels(
        f"{size}, by arrays",
        lambda: result_of(jl.fit_arrays(work.X, work.y)).estimates.std_errors,
        theirs,
    )
    with jax.enable_x64():
        errors = jax.jit(lambda X, y: pure.fit(logit, X, y).std_errors)
        row = against_statsmodels(
            f"{size}, by the pure layer", lambda: np.asarray(errors(work.X, work.y)), theirs
        )
    yield row


def many_at_once(n_fits):
    X = dense(500, 10).X
    random, with_constant = np.random.default_rng(0), sm.add_constant(X)
    eta = (X - X.mean(0)) / X.std(0) @ random.normal(size=(10, n_fits)) / 3
    outcomes = (random.logistic(size=eta.shape) < eta).T.astype(np.int32, order="C")
    with jax.enable_x64():
        fit_all = jax.jit(jax.vmap(partial(pure.fit, logit), (None, 0)))
        assert fit_all(X, outcomes).converged.all()
        return against_statsmodels(
            f"{n_fits:,} fits of 500 x 10, by `vmap` over outcomes",
            lambda: np.asarray(fit_all(X, outcomes).std_errors),
            lambda: [sm.Logit(y, with_constant).fit(disp=False).bse for y in outcomes],
            rounds=3,
        )


def rows(scale):
    yield from one_at_a_time(200, 10)
    yield from one_at_a_time(5000, 20)
    yield many_at_once(int(5000 * scale))
