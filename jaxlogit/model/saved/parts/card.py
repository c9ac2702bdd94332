"""The points card of a model that has one."""

from jaxlogit.model.saved.format_1 import Part


class Variable(Part):
    factor: str
    name: str
    points: list[float]
    best: float


class Card(Part):
    variables: list[Variable]
    rounded: bool
    n_reasons: int
    grade_limits: list[float]
    grade_rates: list[float]
