"""Times jaxlogit beside its peers, through the interfaces that users call, and prints one table.

    python benchmarks/run.py [--scale 0.1] [PART ...]

Each part has a process of its own. Peers that are not installed are left out: R for profiles and
glmnet, and adelie, which needs NumPy 1 and so an environment whose python is in ADELIE_PYTHON.
"""

import argparse
import os
import tempfile
import warnings
from importlib import import_module
from importlib.metadata import version

from timing import in_new_process

PARTS = {
    "fits": "fits.main_rows",
    "other": "fits.other_rows",
    "formulas": "formulas.rows",
    "small": "small.rows",
    "resampling": "resampling.rows",
    "inference": "inference.rows",
    "survey": "survey.rows",
    "subgroups": "subgroups.rows",
    "likelihoods": "likelihoods.rows",
    "choice": "choice.rows",
    "scorecard": "scorecard.rows",
    "absorbed": "absorbed.rows",
    "random": "grouped.random_rows",
    "mixed": "grouped.choice_rows",
    "groups": "grouped.growth_rows",
    "scoring": "scoring.rows",
    "deployment": "deployment.rows",
    "reading": "reading.rows",
    "processes": "processes.script_rows",
    "streaming": "processes.streaming_rows",
    "growth": "fits.growth_rows",
}
LIBRARIES = ("jax", "pandas", "scikit-learn", "glum", "statsmodels")


def show(part, scale):
    warnings.simplefilter("ignore")
    module, function = PARTS[part].split(".")
    for row in getattr(import_module(module), function)(scale):
        print(row, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    print(", ".join(f"{name} {version(name)}" for name in LIBRARIES), end="\n\n")
    print("| Work | Ours, s | Against | Its time, s | Ratio | Notes |")
    print("|---|---|---|---|---|---|", flush=True)
    for part in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as os.environ["JAXLOGIT_CACHE"]:
            in_new_process(show, part, arguments.scale)


if __name__ == "__main__":
    main()
