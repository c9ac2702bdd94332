"""The `jaxlogit` command. Commands import what they need late, so that help and faults are quick."""

import gc
import io
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxlogit.app.streams import guarded_streams
from jaxlogit.errors import JaxlogitError, printable
from jaxlogit.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


ReadingOverrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[data.KEY=VALUE]...", help="How to read the file: data.encoding=cp1252."
    ),
]


TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the likelihood's code that the model names.")
]
Filtered = Annotated[
    bool, typer.Option("--filter/--no-filter", help="Apply the training filter to these rows.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxlogit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Logit and multinomial regression from a YAML config."""


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="A YAML config.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as report=false.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; a new one under runs/.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run.")] = False,
) -> None:
    """Fit and evaluate a model, and write a run folder."""
    from jaxlogit.app.run import run

    finished = run(config, *(overrides or ()), out=out, overwrite=overwrite)
    if not finished.written_here:
        return
    from jaxlogit.display.metric_tables import write_metrics

    print(finished.model.summary(), write_metrics(finished.metrics), sep="\n\n", flush=True)
    print(f"Wrote {printable(str(finished.folder))}", file=sys.stderr)


@app.command()
def screen(
    config: Annotated[Path, typer.Argument(help="A YAML config, whose terms are the candidates.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file for the table.")] = None,
) -> None:
    """Show each candidate's information value, missing share and nearest twin."""
    from jaxlogit.app.commands.screen import screen_config

    screen_config(config, overrides or (), out)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="RUN_OR_MODEL", help="A run folder or model.")],
    data: Annotated[Path, typer.Argument(help="The rows to score.")],
    overrides: ReadingOverrides = None,
    out: Annotated[
        Path | None, typer.Option(help="A CSV or .parquet file; standard output by default.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL ...", help="Columns to copy to the output.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Score new rows."""
    from jaxlogit.app.predict import predict_file

    _stdout_is_a_document()
    predict_file(model, data, out, keep or (), trust_code, overrides or ())


@app.command()
def evaluate(
    model: Annotated[Path, typer.Argument(metavar="RUN_OR_MODEL", help="A run folder or model.")],
    data: Annotated[Path, typer.Argument(help="Later rows, with or without their outcomes.")],
    overrides: ReadingOverrides = None,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="A segment or vintage, or an expression.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder; a new one under runs/.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier one.")] = False,
    filtered: Filtered = True,
    trust_code: TrustCode = False,
) -> None:
    """Measure a model's stability and metrics on later rows."""
    from jaxlogit.app.commands.evaluate import evaluate_file

    evaluate_file(model, data, overrides or (), by, filtered, out, overwrite, trust_code)


@app.command()
def export(
    model: Annotated[Path, typer.Argument(metavar="RUN_OR_MODEL", help="A run folder or model.")],
    dialect: Annotated[str, typer.Option(help="The database: sqlite, duckdb, postgres, ...")],
    table: Annotated[str, typer.Option(help="The table or view to score, as [SCHEMA.]NAME.")],
    to: Annotated[str, typer.Option(help="The language.")] = "sql",
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column to copy. It may be repeated.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A file; standard output by default.")] = None,
) -> None:
    """Write a model as one SELECT with the columns of `predict`."""
    from jaxlogit.app.commands.export import export_model

    _stdout_is_a_document()
    export_model(model, to, dialect, table, keep or (), out)


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help="A data file.")],
    target: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    overrides: ReadingOverrides = None,
) -> None:
    """Print a commented starter config."""
    from jaxlogit.app.starter import starter_config

    config, notes = starter_config(data, target, overrides or ())
    _stdout_is_a_document()
    print(config, end="", flush=True)
    for note in notes:
        print(printable(note), file=sys.stderr)


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Run folders.")],
    data: Annotated[
        Path | None, typer.Option(help="Score this file with each model, and test their AUCs.")
    ] = None,
    filtered: Filtered = True,
    trust_code: TrustCode = False,
) -> None:
    """Show runs side by side: their own metrics and coefficients, or their metrics on one file."""
    if data:
        from jaxlogit.app.commands.compare_scores import compare_on_file

        print(compare_on_file(runs, data, filtered, trust_code))
    else:
        from jaxlogit.app.compare import compare_runs

        print(compare_runs(runs))


@app.command()
def table(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders or models.")],
    crude: Annotated[bool, typer.Option("--crude", help="Also fit each variable alone.")] = False,
    to: Annotated[str | None, typer.Option(help="markdown, latex, html, docx or text.")] = None,
    out: Annotated[Path | None, typer.Option(help="A file; standard output by default.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", help="As sex=Sex or sex[f]=Female.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="A YAML file of such labels.")] = None,
    per: Annotated[
        list[str] | None, typer.Option(metavar="NAME=STEP", help="An odds ratio's step: age=10.")
    ] = None,
    name: Annotated[list[str] | None, typer.Option(help="A heading; one for each run.")] = None,
    caption: Annotated[str, typer.Option(help="The table's title.")] = "",
    digits: Annotated[int, typer.Option(help="The decimals of an estimate.")] = 2,
    counts: Annotated[bool, typer.Option(help="Show counts and events.")] = True,
    p_values: Annotated[bool, typer.Option(help="Show p-values.")] = True,
    intercepts: Annotated[bool, typer.Option(help="Show intercepts and cutpoints.")] = False,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run the likelihood's code that a model names.")
    ] = False,
) -> None:
    """Print the table for a paper: levels, counts, and odds ratios with their intervals."""
    from jaxlogit.app.commands.table import write_table

    _stdout_is_a_document()
    shown = {"counts": counts, "p_values": p_values, "intercepts": intercepts}
    options = {"names": name, "caption": caption, "digits": digits, **shown}
    write_table(runs, to, out, crude, trust_code, labels, label or (), per or (), **options)


@app.command()
def schema(
    write: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write config.schema.json and config.md into a folder."),
    ] = None,
) -> None:
    """Print the JSON Schema of a config, for editors."""
    from jaxlogit.app.schema import documents, schema_text
    from jaxlogit.files import replacing

    _stdout_is_a_document()
    if write is None:
        print(schema_text(), end="")
        return
    for name, text in documents().items():
        with replacing(write / name) as draft:
            draft.write_text(text, "utf-8")


def _reconfigure(stream: Any, **options: Any) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(**options)


def _stdout_is_a_document() -> None:
    """Make redirected output UTF-8, as every file that jaxlogit writes and reads is."""
    if not sys.stdout.isatty():
        _reconfigure(sys.stdout, encoding="utf-8", errors="backslashreplace")


def _one_keep_for_each_column(arguments: list[str]) -> list[str]:
    """Return `--keep a b` as `--keep a --keep b`, since Typer's options take one value."""
    further, n_positional, option = [], 0, ""
    for place, word in enumerate(arguments[1:], 1):
        if word.startswith("-"):
            option = word.partition("=")[0]
        elif arguments[place - 1] not in ("--keep", "--out") and not re.match(r"data\..*=", word):
            if option == "--keep":
                further.append(place)
            else:
                n_positional += 1
    # In `--keep a MODEL DATA`, the last two words are not columns.
    n_paths_among_them = max(0, 2 - n_positional)
    columns = further[: max(0, len(further) - n_paths_among_them)]
    return [f"--keep={word}" if place in columns else word for place, word in enumerate(arguments)]


def main() -> None:
    # Imports make most of a run's objects, and searching them for cycles took a third of a small one.
    gc.set_threshold(500_000)
    arguments = sys.argv[1:]
    if arguments[:1] == ["predict"]:
        arguments = _one_keep_for_each_column(arguments)
    try:
        with guarded_streams():
            _reconfigure(sys.stdout, errors="backslashreplace")  # it may lack a label's letters
            app(arguments, prog_name="jaxlogit")
    except JaxlogitError as error:
        print(printable(str(error)), file=sys.stderr, flush=True)

        sys.exit(error.exit_status)
    finally:
        gc.freeze()  # nor does the interpreter's exit need to search them
