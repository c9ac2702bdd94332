"""A model as a notebook shows it."""

from html import escape

from jaxlogit.model.state import ModelState
from jaxlogit.model.summary import write_summary


def notebook_html(model: ModelState) -> str:
    return f"<pre>{escape(write_summary(model))}</pre>"
