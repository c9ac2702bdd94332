"""The `jaxlogit` command. Commands import what they need late, so that help and faults are quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxlogit.app.compile_cache import use_compile_cache
from jaxlogit.errors import JaxlogitError, printable

app = typer.Typer(
    help="Logit and multinomial regression from a YAML config.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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

    use_compile_cache()
    finished = run(config, *(overrides or ()), out=out, overwrite=overwrite)
    from jaxlogit.app.output import describe_metrics

    print(finished.model.summary(), describe_metrics(finished.metrics), sep="\n\n")
    print(f"Wrote {printable(str(finished.folder))}", file=sys.stderr)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="RUN_OR_MODEL", help="A run folder or model.")],
    data: Annotated[Path, typer.Argument(help="The rows to score.")],
    out: Annotated[Path | None, typer.Option(help="A file; standard output by default.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="A column to copy to the output.")] = None,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run the likelihood's code that the model names.")
    ] = False,
) -> None:
    """Score new rows."""
    use_compile_cache()
    from jaxlogit.app.predict import predict_file

    predict_file(model, data, out, keep or (), trust_code)


def main() -> None:
    try:
        app(prog_name="jaxlogit")
    except JaxlogitError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(error.exit_status)
