"""The response R: how strongly each class's new images set off each class's circuit. It is ours.

S says whether a class's wiring changed, and R whether that matters. Over the head's units, with a
a unit's value, μ its mean on the sources, and W the head's weights centred over classes:

    drive_i(X) = Σ over the units u of class i's circuit of  W[i, u] · (mean of a_u on X − μ_u)
    R[i, j]    = drive_i(class j's new images) / drive_i(class i's source images)

Class i's circuit is the K units with the largest such terms on its source images. A diagonal cell
is the share of its circuit that a class still sets off, and another cell is how far it sets off a
rival's.

A class's lead takes the same circuits image by image: it is how far its own circuit's logit lies
above the strongest other, as a mean over its new images, in their standard deviations.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.circuits.drift import Drift
from cas_core.circuits.faithfulness import faithfulness, smallest_faithful
from cas_core.circuits.head_units import LEAST_FALL, HeadKind, HeadUnits, head_units
from cas_core.display.heatmaps import Axis, Shading, drift_marks, entanglement_marks, heatmap
from cas_core.display.text import Markup, counted, joined, listed, markup
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, mean_of_known
from cas_core.study.reader import StudyReader

# A class is entangled with a rival if it sets off the rival's circuit half as far as its own, and
# by a tenth at least: where its own cell is near 0, half of that is nothing.
_SHARE_OF_OWN, _LEAST_RESPONSE = 0.5, 0.1
_STANDARD_ERRORS = 3


@dataclass(frozen=True, eq=False)
class Response:
    """R at one K. With several `heads`, one for each pair of domains, it is their mean."""

    heads: Sequence[HeadUnits]
    k: int

    @cached_property
    def matrix(self) -> Matrix:
        """R, with NaN for a class that has no images or no circuit."""
        return mean_of_known([drive @ change.T for drive, change in self._factors])

    @cached_property
    def lead(self) -> Matrix:
        """Each class's lead, or NaN where it has too few images to have a deviation."""
        leads = []
        for head in self.heads:
            logits = head.circuit_logits(head.new, self.k)
            second, first = np.hsplit(np.sort(logits, axis=1)[:, -2:], 2)
            margins = logits - np.where(logits == first, second, first)
            means = head.new.mean_by_class(margins).diagonal()
            spread = np.sqrt(head.new.mean_by_class((margins - means) ** 2).diagonal())
            leads.append(means / np.where((head.new.counts >= 2) & (spread > 0), spread, np.nan))
        return mean_of_known(leads)

    @cached_property
    def entangled(self) -> NDArray[np.bool_]:
        """Whether the class of each column sets off the circuit of each other row."""
        least = np.maximum(_SHARE_OF_OWN * self.matrix.diagonal(), _LEAST_RESPONSE)
        return (self.matrix >= least) & ~np.eye(len(least), dtype=bool)

    @cached_property
    def harmed(self) -> NDArray[np.bool_]:
        """Whether each class's recall falls. The mean over the pairs of sources has no fall."""
        return mean_of_known([head.falls for head in self.heads]) >= LEAST_FALL

    @cached_property
    def noise(self) -> Matrix:
        """How far each diagonal cell may lie from 1 by the draw of images alone.

        A cell is a mean over new images, held against a mean over source images. This is three
        standard errors of their difference, so that hardly one class in a hundred passes by chance.
        """
        errors = []
        for head, (drive, _) in zip(self.heads, self._factors, strict=True):
            variance = np.zeros(len(drive))
            for images in (head.source, head.new):
                drives = (images.values - head.usual) @ drive.T  # [n, c]
                deviations = drives - images.mean_by_class(drives).diagonal()
                spread = images.mean_by_class(deviations**2).diagonal()
                variance += spread / np.where(images.counts >= 2, images.counts - 1, np.nan)
            errors.append(np.sqrt(variance))
        return _STANDARD_ERRORS * mean_of_known(errors)

    @property
    def facts(self) -> dict[str, object]:
        """What an export must say beside the matrix: its units, K, and the classes' basis."""
        head = self.heads[0]
        basis = "estimated" if head.estimated else "measured"
        return {"units": head.kind, "k": self.k, "basis": basis}

    def units(self, row: int, column: int) -> pd.DataFrame:
        """Return the units whose `part`s add up to a cell, the largest in size first.

        `source_part` is a unit's part on the row's own source images. Those add up to 1.
        """
        parts, own_parts = [], []
        for head, (drive, change) in zip(self.heads, self._factors, strict=True):
            if not np.isnan(drive[row] @ change[column]):
                parts.append(drive[row] * change[column])
                own_parts.append(drive[row] * (head.source.class_means[row] - head.usual))
        if not parts:
            raise Undefined("A class of this cell has no images, or no circuit.")
        table = pd.DataFrame(
            {
                "unit": self.heads[0].ids,
                "part": np.mean(parts, axis=0),
                "source_part": np.mean(own_parts, axis=0),
            }
        )
        in_circuit = np.any([head.circuits(self.k)[row] for head in self.heads], axis=0)
        return table[in_circuit].sort_values("part", key=np.abs, ascending=False, ignore_index=True)

    @cached_property
    def _factors(self) -> list[tuple[Matrix, Matrix]]:
        """For each pair of domains, the two [c, m] whose product is R."""
        factors = []
        for head in self.heads:
            circuits = head.circuits(self.k)
            own_drive = (head.support * circuits).sum(axis=1, keepdims=True)
            drive = head.weight * circuits / np.where(own_drive > 0, own_drive, np.nan)
            factors.append((drive, head.new.class_means - head.usual))
        return factors


def faithful_k(heads: Sequence[HeadUnits]) -> int:
    """Return the smallest K that is faithful on the new images, or else the number of units."""
    curve = pd.concat([faithfulness(head, head.new) for head in heads], axis=1).mean(axis=1)
    return smallest_faithful(curve) or len(heads[0].ids)


def response_of(
    study: StudyReader, drift: Drift, k: int | None = None, kind: HeadKind | None = None
) -> Response:
    """Return R for the domains that `drift` compares, by default at the smallest faithful K."""
    learner = drift.learner
    if drift.first and drift.second:
        heads = [head_units(study, learner, drift.second, [drift.first], kind)]
    elif drift.second:
        heads = [head_units(study, learner, drift.second, kind=kind)]
    elif learner.source_pairs:
        pairs = permutations(learner.fold.sources, 2)
        heads = [head_units(study, learner, second, [first], kind) for first, second in pairs]
    else:
        raise Undefined("There is only one domain. Assess a folder to compare it with.")
    return Response(heads, min(k or faithful_k(heads), len(heads[0].ids)))


def response_figure(response: Response, drift: Drift, shown: Sequence[int]) -> go.Figure:
    """Return R's heatmap, with the harmed classes and the entangled pairs marked."""
    first, second = drift.ends
    rows = Axis(drift.learner.classes, f"Circuit in {first}", shown)
    columns = Axis(drift.learner.classes, f"Images in {second}", shown)
    marks = [
        drift_marks(np.diag(response.harmed), "recall falls"),
        entanglement_marks(response.entangled),
    ]
    return heatmap(response.matrix, rows, columns, Shading("response"), marks)


def harm_finding(response: Response, drift: Drift, failing: NDArray[np.bool_]) -> Markup:
    """Return a sentence on the `failing` class whose drift does most harm, and on its rival.

    Harm is the fall in recall, which R follows closely but not exactly. So recall chooses the
    class and the rival, and R says what happens to them.
    """
    (head,), classes, domain = response.heads, drift.learner.classes, drift.ends[1]
    if np.isnan(head.falls).all():
        return markup("No class has enough images in <b>{}</b> to tell whether it falls.", domain)
    cls = head.worst_among(failing)
    if cls is None and response.harmed.any():
        return markup("In <b>{}</b>, no class is shown to [[fails|fail]] by its [[drift]].", domain)
    if cls is None:
        return markup(
            "In <b>{}</b>, no class's [[drift]] does harm: none loses [[recall]].", domain
        )
    rival = int(head.new.rivals(cls).argmax())
    return markup(
        "In <b>{}</b>, the [[drift]] of <b>{}</b> does {}: its [[recall]] falls from {:.0%} to "
        "{}{:.0%}, and its main rival is <b>{}</b>.",
        domain,
        classes[cls],
        "most harm" if response.harmed.sum() > 1 and cls == head.worst_class else "harm",
        head.source.recall[cls],
        "about " if head.estimated else "",
        head.new.recall[cls],
        classes[rival],
    )


def harm_summary(
    response: Response, drift: Drift, failing: NDArray[np.bool_], drifting: NDArray[np.bool_]
) -> Markup:
    """Return sentences on the worst class's response, and on the other harmful and harmless drift.

    `drifting` marks the classes whose wiring changes beyond the noise in S.
    """
    (head,), classes, sentences = response.heads, drift.learner.classes, []
    cls = head.worst_among(failing)
    if cls is not None:
        rival = int(head.new.rivals(cls).argmax())
        own, theirs = response.matrix[[cls, rival], cls].clip(min=0)
        if not np.isnan(own + theirs):
            template = "Its images [[response|set off]] {:.0%} of its circuit, and {:.0%} of {}'s."
            sentences.append(markup(template, own, theirs, classes[rival]))
    by_fall = np.argsort(-head.falls, kind="stable")
    others = [classes[each] for each in by_fall if response.harmed[each] and each != cls]
    if others:
        falls = "seems to fall" if cls is None else "also falls"
        sentences.append(markup("Recall {} for {}.", falls, listed(others, 3)))
    keeps_recall = drifting & (head.falls < LEAST_FALL)
    templates = {
        "The drift of {} is harmless.": ~failing,
        "Recall is as poor in the sources for {}.": failing,
    }
    for template, among in templates.items():
        if names := [classes[each] for each in np.flatnonzero(keeps_recall & among)]:
            sentences.append(markup(template, listed(names, 3)))
    return joined(sentences)


def cell_sentence(response: Response, drift: Drift, row: int, column: int) -> Markup:
    """Return a sentence on what one cell of R means."""
    classes, (_, domain) = drift.learner.classes, drift.ends
    return markup(
        "In {}, <b>{}</b> has a [[response]] of <b>{:z.2f}</b> in {} circuit: the sum over {}.",
        domain,
        classes[column],
        response.matrix[row, column],
        "its own" if row == column else markup("<b>{}</b>'s", classes[row]),
        counted(len(response.units(row, column)), response.heads[0].noun),
    )
