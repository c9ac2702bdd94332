"""The saved formats are pinned: no change to the live classes or defaults can pass unnoticed."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import jaxlogit as jl
from jaxlogit.model.saved import format_2
from jaxlogit.model.saved.migrations import FORMAT_VERSION, in_current_format
from tests import simulate

FOLDER = Path(format_2.__file__).parent
SCHEMAS = sorted([*FOLDER.glob("format_*.py"), *FOLDER.glob("parts/*.py")])
SAVED = Path(__file__).parent.parent / "saved"


def keys_of(value, path=""):
    if not isinstance(value, dict):
        return set()
    return {f"{path}.{key}" for key in value}.union(
        *(keys_of(inner, f"{path}.{key}") for key, inner in value.items())
    )


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda path: path.stem)
def test_a_schema_imports_no_live_class(schema):
    lines = schema.read_text("utf-8").splitlines()
    ours = [line for line in lines if line.startswith(("from jaxlogit", "import jaxlogit"))]
    assert all(
        re.match(r"from jaxlogit\.model\.saved(\.| import )(format_|parts)", x) for x in ours
    )


@pytest.mark.parametrize("name", ["encoded", "lasso"])
def test_a_migration_states_every_setting_that_a_new_file_has(name):
    old, new = (
        json.loads((SAVED / f"v{v}" / f"{name}.json").read_text()) for v in (1, FORMAT_VERSION)
    )
    assert keys_of(in_current_format(old).settings) == keys_of(new["settings"])


def test_a_new_file_has_the_keys_of_the_current_format(tmp_path):
    """If this fails for a released format, raise the version and add a migration."""
    penalty = {"kind": "lasso", "strength": 0.02}
    jl.fit("y ~ z + g", simulate.frame(400, 3), penalty=penalty).save(tmp_path / "model.json")
    sample = json.loads((SAVED / f"v{FORMAT_VERSION}" / "lasso.json").read_text())
    assert keys_of(json.loads((tmp_path / "model.json").read_text())) == keys_of(sample)


def test_a_model_of_format_1_is_saved_again_whole(tmp_path):
    for path in sorted((SAVED / "v1").glob("[!r]*.json")):
        old = jl.load(path)
        old.save(tmp_path / "model.json")
        again = jl.load(tmp_path / "model.json")
        assert again.summary() == old.summary()
        if old.covariance is not None:
            np.testing.assert_array_equal(again.covariance, old.covariance)
