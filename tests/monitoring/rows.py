import numpy as np
import pandas as pd


def loans(seed, n=600, shift=0.0):
    random = np.random.default_rng(seed)
    x = random.normal(shift, size=n)
    return pd.DataFrame(
        {
            "x": x,
            "income": random.lognormal(size=n),
            "g": random.choice(["a", "b", "c"], n),
            "k": random.integers(0, 25, n),
            "w": random.integers(1, 4, n),
            "quarter": random.choice(["2024.10", "2024.9", "2024.11"], n),
            "y": (x + random.logistic(size=n) > 1).astype(int),
            "three": np.digitize(x + random.logistic(size=n), [-1, 1]),
        }
    )


def psi(before, now):
    before, now = np.divide(before, np.sum(before)), np.divide(now, np.sum(now))
    return float(((now - before) * np.log(now / before)).sum())


def indices(found):
    return found.stability.set_index("variable")["psi"]


EARLY, LATER = loans(0), loans(1, shift=0.8)
