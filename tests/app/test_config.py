"""Reading a config."""

import random

import pytest

from jaxlogit.app.config import dump_config, load_config
from jaxlogit.errors import InputError

BASE = "data:\n  path: a.csv\nmodel:\n  formula: y ~ x\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "c.yaml", overrides).settings

    return load


@pytest.mark.parametrize("level", ["yes", "No", "010", "1.50", "null", "2020-01-01", "1e3"])
def test_a_level_keeps_its_text_and_survives_the_resolved_config(level, load):
    settings = load(f"{BASE}  event: {level}\nencodings: {{g: {{reference: {level}}}}}")
    assert settings.model.event == settings.encodings["g"].reference == level
    assert load(dump_config(settings)) == settings


def test_aliases_and_merge_keys(load):
    encodings = load(
        f"{BASE}encodings:\n  a: &rare {{kind: dummy, min_count: 5}}\n  b: *rare\n"
        "  c: {min_count: 9, <<: *rare}"
    ).encodings
    assert encodings["a"] == encodings["b"]
    assert (encodings["c"].kind, encodings["c"].min_count) == ("dummy", 9)


def test_a_key_with_no_value_takes_its_default(load):
    assert load(f"{BASE}  event:\nsplit: null\nsolver:\n") == load(BASE)
    assert load(f"{BASE}  event: a\n", "model.event=") == load(BASE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saved_on_windows(encoding, load, tmp_path):
    text = BASE.replace("a.csv", r"..\data\a.csv").replace("\n", "\r\n")
    assert load(text.encode(encoding)).data.path == str(tmp_path.parent / "data" / "a.csv")


def test_a_path_in_an_override_is_relative_to_the_working_folder(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    assert load(BASE, "data.path=b.csv").data.path == str(tmp_path.parent / "b.csv")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
FAULTS = {
    "misspelt": (f"{BASE}  evnt: a", r"c.yaml:5 model.evnt.*Did you mean 'event'"),
    "misspelt and empty": (f"{BASE}  evnt:", r"c.yaml:5 model.evnt.*Did you mean 'event'"),
    "repeated": (f"{BASE}  formula: y ~ z", r"c.yaml:5 model.formula.*also at .*c.yaml:4"),
    "tab": (BASE.replace("  path", "\tpath"), "c.yaml:2.*not valid YAML"),
    "backslash": (BASE.replace("a.csv", r'"C:\data\a.csv"'), "Windows path"),
    "no path": ("model: {formula: y ~ x}", "data.path: this key is required"),
    "encoding": (BASE.replace("a.csv", "a.csv\n  encoding: ansii"), "c.yaml:3 data.encoding"),
    "aliases": (ALIASES, "over 100,000 values"),
    "cycle": ("a: &a [*a]", "nest too deeply"),
    "deep": ("a: " + "[" * 5000, "nest too deeply"),
    "large": (BASE + "#" * 1_000_000, "under 1,000,000 bytes"),
    "empty": ("", "not a config"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults(fault, load):
    with pytest.raises(InputError, match=FAULTS[fault][1]):
        load(FAULTS[fault][0])


def test_damaged_configs_load_or_give_our_error(load):
    draw, n_loaded = random.Random(0), 0
    clean = f"{BASE}  penalty: firth\nencodings: {{g: {{kind: dummy}}}}\nsplit: {{kind: holdout}}\n"
    tokens = [*":-[]{},'\"#&*!|>%~\n\t\0 ", "null", "<<: ", "&a ", "*a", "\n  skip: 1\n", "? "]
    overrides = ["data.path.x=1", "split=[", "model=", "data.missing=[a]", "=", "data.path=\0"]
    for _ in range(400):
        start = draw.randrange(len(clean))
        text = clean[:start] + draw.choice(tokens) + clean[start + draw.randrange(6) :]
        try:
            settings = load(text, *draw.sample(overrides, draw.random() < 0.2))
        except InputError:
            continue
        assert load(dump_config(settings)) == settings
        n_loaded += 1
    assert n_loaded > 10


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (f"{BASE}encodings: {{x: {{kind: spline}}}}", "encodings.x"),
        (f"{BASE}encodings: {{Sepal.Length: {{kind: spline}}}}", "encodings.Sepal.Length"),
        (f"{BASE}  bounds: {{x: {{min: 0}}}}", "model.bounds.x"),
        (f"{BASE}  predictors: {{scale: z}}", "model.predictors.scale"),
        (f"{BASE}  evnt: a", "model.evnt"),
        (BASE.replace("a.csv", "a.csv\n  derive: {z: x + 1}"), "data.derive.z"),
        (BASE.replace("a.csv", "a.csv\n  formats: {z: text}"), "data.formats.z"),
        (f"{BASE}solver: {{options: {{momentum: 0.9}}}}", "solver.options.momentum"),
        (BASE, "encodings.x"),
        (BASE, "encodings.x.kind"),
        (BASE, "model.penalty.strength"),
        (BASE, "split.folds"),
    ],
)
def test_an_empty_override_removes_its_key_and_adds_no_section(text, key, load):
    assert load(text, f"{key}=").model_dump() == load(BASE).model_dump()


@pytest.mark.parametrize("key", ["model.evnt", "encodings.x.knd", "solvr"])
def test_removing_a_misspelt_key_is_refused(key, load):
    with pytest.raises(InputError, match=f"command line: {key}: there is no such key"):
        load(BASE, f"{key}=")


def test_an_override_reaches_a_name_with_a_dot(load):
    settings = load(f"{BASE}encodings: {{a: {{}}, a.b: {{kind: spline}}}}", "encodings.a.b.df=6")
    assert (settings.encodings["a"].df, settings.encodings["a.b"].df) == (None, 6)


@pytest.mark.parametrize(
    ("word", "truth"), [("no", False), ("Off", False), ("YES", True), ("on", True)]
)
def test_truth_values_read_alike_in_keys_and_options(word, truth, load):
    text = (
        f"{BASE}report: {word}\nsolver: {{method: sgd, options: {{nesterov: {word}, momentum: }}}}"
    )
    settings = load(text)
    assert settings.report is settings.solver.options["nesterov"] is truth
    assert "momentum" not in settings.solver.options
