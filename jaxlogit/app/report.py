"""Writes report.html: one page that needs no other file, no script and no network."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jaxlogit.app import report_tables
from jaxlogit.app.config import dump_config
from jaxlogit.display.card_tables import bin_listings, card_contents, selection_grid
from jaxlogit.display.equations import equation_forms
from jaxlogit.display.metric_tables import main_part, metric_grid, metric_notes
from jaxlogit.display.notebook import grid_html, phrases_html
from jaxlogit.display.provenance import provenance
from jaxlogit.display.summary import FURTHER_TABLES, facts, fit_figures, note_messages, row_grid
from jaxlogit.errors import printable
from jaxlogit.plots import effect_charts, fit_charts, metric_charts, row_charts
from jaxlogit.plots.chart import Chart, Series, shortened
from jaxlogit.plots.level_charts import caterpillar_charts
from jaxlogit.plots.svg import chart_svg
from jaxlogit.settings import Settings
from jaxlogit.validation.study import Study
from jaxlogit.version import __version__

REPORT = "report.html"
_WIDE, _HALF = 900, 440
_MOST_TERMS = 60
_MOST_LINES = 12
_MOST_CATERPILLARS = 12
_LONGEST_PHRASE = 1200
_LONGEST_CONFIG = 50_000


@dataclass(frozen=True)
class _Figure:
    title: str
    svg: Markup
    legend: dict[str, Series]
    caption: str


@dataclass
class Gallery:
    """Draws charts. One that fails is named in the page, since it must not cost the user a fit."""

    failures: list[str] = field(default_factory=list)

    def attempt(self, what: str, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except Exception as error:
            self.failures.append(f"The report lacks {what} ({type(error).__name__}: {error}).")
            print(printable(self.failures[-1]), file=sys.stderr)
            return None

    def draw(
        self, makers: Iterable[Callable[[], Chart | None]], width: int = _HALF
    ) -> list[_Figure]:
        def drawn(make: Callable[[], Chart | None]) -> _Figure | None:
            if (chart := make()) is None:
                return None
            legend = {shortened(label): series for label, series in chart.legend().items()}
            return _Figure(
                shortened(chart.title, 80), Markup(chart_svg(chart, width)), legend, chart.caption
            )

        return list(
            filter(None, (self.attempt("a chart", partial(drawn, make)) for make in makers))
        )


def _figures(study: Study, gallery: Gallery) -> dict[str, Any]:
    result, tables = study.result, study.tables
    # In a distributed run, the charts of rows draw on this process's own.
    batches = result.training.batches.local() if result.training else []
    curves = (
        metric_charts.roc_chart,
        metric_charts.precision_recall_chart,
        metric_charts.calibration_chart,
        metric_charts.lift_chart,
    )
    logistic = partial(
        row_charts.logistic_chart, result.scorer, batches, result.statistics.n_rows, tables
    )
    solver = (
        fit_charts.path_chart,
        fit_charts.coefficient_path_chart,
        fit_charts.convergence_chart,
    )
    effects = gallery.attempt("effect curves", partial(effect_charts.main_effects, result))
    effect_makers, effect_remark = effects or ([], "")
    return {
        "forest": gallery.draw([partial(fit_charts.forest_chart, result)], _WIDE),
        "performance_figures": gallery.draw(
            [logistic, *(partial(make, tables) for make in curves)]
        ),
        "card_figures": gallery.draw(
            partial(make, tables, main_part(study.metrics))
            for make in (metric_charts.grade_chart, metric_charts.cutoff_chart)
        ),
        "level_figures": gallery.draw(
            list(caterpillar_charts(result).values())[:_MOST_CATERPILLARS]
        ),
        "effect_figures": gallery.draw(effect_makers),
        "effect_remark": effect_remark,
        "solver_figures": gallery.draw(partial(make, result) for make in solver),
    }


def _equations(study: Study) -> dict[str, list[str]]:
    most_terms = max(_MOST_TERMS // study.result.scorer.family.n_predictors, 8)
    forms = equation_forms(study.result, most_terms=most_terms)
    for lines in forms.values():
        if len(lines) > _MOST_LINES:
            lines[4:-1] = [f"... ({len(lines) - 5:,} more lines: see `equations()` in Python)"]
    return forms


def _config_lines(settings: Settings) -> list[str]:
    """Return the config less its folders, which say nothing to whoever is handed the page."""
    data = settings.data.model_copy(update={"path": Path(settings.data.path or "").name})
    return dump_config(settings.model_copy(update={"data": data}))[:_LONGEST_CONFIG].splitlines()


def _contents(study: Study) -> dict[str, Any]:
    result, gallery = study.result, Gallery()
    phrases = {label: shortened(text, _LONGEST_PHRASE) for label, text in facts(result).items()}
    del phrases["Rows"]  # they have a table of their own
    name = result.statistics.likelihood
    return _figures(study, gallery) | {
        "title": f"{name[:1].upper()}{name[1:]} model of {shortened(result.scorer.outcome.name, 80)}",
        "verdict": report_tables.verdict(study),
        "notes": [*note_messages(result.notes), *metric_notes(study.metrics), *gallery.failures],
        "tiles": report_tables.tiles(study),
        "facts": phrases,
        "rows": row_grid(result),
        "selection": selection_grid(result.tables),
        "card": card_contents(result, study.tables, main_part(study.metrics)),
        "bins": bin_listings(result.tables),
        "fit_figures": fit_figures(result),
        "coefficients": report_tables.coefficient_listing(study),
        "further": report_tables.further_listings(study),
        "titles": FURTHER_TABLES,
        "equations": _equations(study),
        "metrics": metric_grid(study.metrics, every=True),
        "confusion": report_tables.confusion(study),
        "config": _config_lines(result.settings),
        "version": __version__,
    }


def _as_text(value: Any) -> Any:
    return value if isinstance(value, Markup) or not isinstance(value, str) else printable(value)


def write_report(study: Study, folder: Path, data_hash: str | None = None) -> None:
    origin = provenance(study.result.settings, data_hash)
    write_template(REPORT, _contents(study) | {"provenance": origin}, folder / REPORT)


def write_template(template: str, contents: dict[str, Any], path: Path) -> None:
    environment = Environment(
        loader=PackageLoader("jaxlogit.app"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grid_html"] = lambda grid: Markup(grid_html(grid))
    environment.filters["phrases_html"] = lambda phrases: Markup(phrases_html(phrases))
    page = environment.get_template(template).render(contents)
    path.write_text(page.lstrip(), "utf-8")
