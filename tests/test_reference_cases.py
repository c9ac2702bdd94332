"""The reference cases beside the checkout, whose expected values come from R."""

import runpy
from unittest import mock

import pytest

from tests.conftest import SHARED, command, needs_shared

CASES = sorted([*SHARED.glob("cases/*/*.yaml"), *SHARED.glob("next/*/*.yaml")])


@needs_shared
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.stem}")
def test_case(case, tmp_path):
    check = runpy.run_path(str(SHARED / "check_cases.py"))["check"]
    runner = mock.MagicMock(run=lambda arguments, **_: command(*arguments))
    with mock.patch.dict(check.__globals__, subprocess=runner):
        assert list(check(case, [], tmp_path / "run")) == []
