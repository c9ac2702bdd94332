"""Times small fits against statsmodels: one at a time, and 5,000 in one call of the pure layer."""

import timeit
from functools import partial

import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from workloads import dense

import jaxlogit as jl
from jaxlogit import pure
from jaxlogit.likelihoods import logit


def milliseconds(function, repeats=200):
    function()
    return 1e3 * float(np.median(timeit.repeat(function, number=1, repeat=repeats)))


def show(work, ours, theirs):
    print(f"| {work} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x |", flush=True)


def one_at_a_time(n_rows, n_columns):
    work = dense(n_rows, n_columns)
    frame = pd.DataFrame(work.X).add_prefix("x")
    formula = f"y ~ {' + '.join(frame)}"
    frame["y"] = work.y
    show(
        f"{n_rows:,} x {n_columns}, arrays",
        milliseconds(lambda: jl.fit_arrays(work.X, work.y).estimates.std_errors),
        milliseconds(lambda: sm.Logit(work.y, sm.add_constant(work.X)).fit(disp=False).bse),
    )
    show(
        f"{n_rows:,} x {n_columns}, formula",
        milliseconds(lambda: jl.fit(formula, frame).estimates.std_errors),
        milliseconds(lambda: smf.logit(formula, frame).fit(disp=False).bse),
    )


def many_at_once(n_fits=5000):
    X = dense(500, 10).X
    random = np.random.default_rng(0)
    eta = (X - X.mean(0)) / X.std(0) @ random.normal(size=(10, n_fits)) / 3
    outcomes = (random.logistic(size=eta.shape) < eta).T.astype(np.int32, order="C")
    with jax.enable_x64():
        fit_all = jax.jit(jax.vmap(partial(pure.fit, logit), (None, 0)))
        assert fit_all(X, outcomes).converged.all()
        ours = milliseconds(lambda: np.asarray(fit_all(X, outcomes).std_errors), 5)
    with_constant = sm.add_constant(X)
    theirs = milliseconds(
        lambda: [sm.Logit(y, with_constant).fit(disp=False).bse for y in outcomes], 1
    )
    show(f"{n_fits:,} fits of 500 x 10", ours, theirs)


if __name__ == "__main__":
    print("| Work | jaxlogit, ms | statsmodels, ms | Ratio |")
    one_at_a_time(200, 10)
    one_at_a_time(5000, 20)
    many_at_once()
