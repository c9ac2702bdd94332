"""The bordered curvature, under the name that `estimation.rank` imports."""

from jaxlogit.solvers.curvature import BorderedCurvature

__all__ = ["BorderedCurvature"]
