"""What a model was made from, when, and how it was tested."""

from datetime import UTC, datetime
from pathlib import Path

from jaxlogit.settings import Settings, SplitSettings
from jaxlogit.version import __version__


def _split(split: SplitSettings | None) -> str:
    if split is None:
        return "none: the model is judged on the rows that it was fitted to"
    if split.kind == "rule":
        return f"the test rows are those where {split.test}"
    if split.kind == "time":
        return f"{split.folds} folds in the order of {split.column}, each fitted to earlier rows"
    if split.kind == "holdout":
        parts = [f"{100 * float(split.test or 0):.4g}% of the rows held out at random"]
    else:
        parts = [f"{split.folds} random folds"]
    if split.repeats and split.repeats > 1:
        parts.append(f"drawn {split.repeats} times")

    if split.group:
        parts.append(f"keeping each {split.group} whole")
    return ", ".join([*parts, f"with seed {split.seed}"])


def provenance(settings: Settings, data_hash: str | None) -> dict[str, str]:
    """Return labelled phrases. The data's folder says nothing to whoever is handed the page."""
    phrases = {
        "Data": Path(settings.data.path or "").name,
        "SHA-256": data_hash,
        "Split": _split(settings.split),
        "Fitted": f"{datetime.now(UTC):%Y-%m-%d} (UTC), with jaxlogit {__version__}",
    }
    return {label: text for label, text in phrases.items() if text}
