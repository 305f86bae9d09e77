"""The similarity matrix S as a figure."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from cas_core.analysis.classes.drift import Drift
from cas_core.figures.heatmaps import Axis, Shading, drift_marks, entanglement_marks, heatmap

MOST_LEGIBLE = 22


def similarity_axes(drift: Drift, shown: Sequence[int]) -> tuple[Axis, Axis]:
    sources = drift.learner.fold.sources
    titles = [name if name in sources else f"{name} (held out)" for name in drift.pair or ()]
    first, second = titles or ("In one source domain", "In another")
    return Axis(drift.learner.classes, first, shown), Axis(drift.learner.classes, second, shown)


def similarity_figure(drift: Drift, shown: Sequence[int]) -> tuple[go.Figure, Axis, Axis]:
    rows, columns = similarity_axes(drift, shown)
    marks = [drift_marks(np.diag(drift.found.drifting)), entanglement_marks(drift.found.entangled)]
    return heatmap(drift.matrix, rows, columns, Shading("similarity"), marks), rows, columns
