"""Seeded panels, and fits of them with dummies in place of absorbed factors."""

import numpy as np
import pandas as pd

import jaxlogit as jl


def panel(seed=0, people=40, periods=8, firms=6, stay=0.0):
    """Return shuffled rows of people in firms. `stay` is the chance of keeping last year's firm."""
    random, n = np.random.default_rng(seed), people * periods
    firm = random.integers(firms, size=(people, periods))
    for period in range(1, periods):
        stays = random.random(people) < stay
        firm[stays, period] = firm[stays, period - 1]
    frame = pd.DataFrame(
        {
            "person": np.arange(people).repeat(periods),
            "year": np.tile(np.arange(periods), people) + 2000,
            "firm": [f"f{number}" for number in firm.ravel()],
            "z": random.normal(size=n),
            "g": random.choice(["a", "b", "c"], n),
            "w": random.integers(1, 4, n).astype(float),
            "off": random.normal(size=n) / 3,
        }
    )
    own = random.normal(size=people).repeat(periods)
    frame["x"] = random.normal(size=n) + own / 2
    eta = 0.7 * frame.x - 0.4 * frame.z + 0.3 * (frame.g == "b") + 0.7 * own
    eta += random.normal(size=firms)[firm.ravel()] / 3
    latent = eta + random.logistic(size=n)
    frame["y"] = (latent > 0).astype(int)
    frame["grade"] = np.digitize(latent, [-1, 0.3, 1.5])
    frame["events"] = random.binomial(frame.w.astype(int), 1 / (1 + np.exp(-eta)))
    frame["count"] = random.poisson(np.exp(eta / 2 - 1))
    frame["amount"] = eta + random.normal(size=n)
    return frame.iloc[random.permutation(n)].reset_index(drop=True)


def with_dummies(formula, frame, **keywords):
    terms, factors = formula.split("|")
    dummies = (":".join(f"C({p.strip()})" for p in f.split(":")) for f in factors.split("+"))
    outcome, terms = terms.split("~")
    return jl.fit(f"{outcome} ~ {terms} + {' + '.join(dummies)}", frame, **keywords)


def by_term(model):
    return model.coefficients.set_index("term")


def assert_same_slopes(absorbed, dummies, terms=None):
    ours = by_term(absorbed)
    terms = terms or ours.index.tolist()
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(
            ours.loc[terms, column], by_term(dummies).loc[terms, column], rtol=5e-6, atol=1e-8
        )
    np.testing.assert_allclose(absorbed.log_likelihood, dummies.log_likelihood, rtol=1e-9)


def note(model, kind):
    (message,) = [note.message for note in model.notes if note.kind == kind]
    return message
