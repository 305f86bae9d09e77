"""Attention heads in CAS.

A site has fewer heads than the usual K, so every class's circuit holds them all. That makes all of
a ViT's classes look alike, and lowers its CAS beside that of a network without heads.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from cas_core.analysis.models.fair import any_screened
from cas_core.errors import Undefined
from cas_core.kernels.registry import estimated_seconds, similarity
from cas_core.metrics.alignment import alignment
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner, Matrix
from cas_core.study.memo import cached
from cas_core.study.watching import progress_of

UNEVEN_HEADS = (
    "Only some of these models have attention heads, which tend to lower CAS because classes "
    "share them."
)


def with_heads(learners: Iterable[Learner]) -> set[bool]:
    """Whether their circuits have heads, for the models that have circuits."""
    found = set()
    for learner in learners:
        with suppress(Undefined):
            found.add(_has_heads(learner))
    return found


def have_uneven_heads(learners: Iterable[Learner]) -> bool:
    return len(with_heads(learners)) > 1


def heads_warning(learners: Sequence[Learner]) -> str:
    return UNEVEN_HEADS + " Fair CAS is made to compare architectures." * any_screened(learners)


@cached()
def neuron_cas(learner: Learner, setting: Setting) -> float:
    whole = learner.alignment(setting).cas
    if not _has_heads(learner):
        return whole

    def matrix(pair: tuple[str, str]) -> Matrix:
        rows, columns = (learner.circuits(domain, setting).without("head") for domain in pair)
        progress = progress_of(estimated_seconds(setting.kernel, rows, columns))
        absent = np.isnan(learner.matrix(*pair, setting))
        return np.where(absent, np.nan, similarity(setting.kernel, rows, columns, progress))

    return float(np.mean([alignment(matrix(pair)).cas for pair in learner.source_pairs]))


@cached()
def _has_heads(learner: Learner) -> bool:
    return any(layer.kind == "head" for layer in learner.table(learner.fold.sources[0]).layers)
