"""What an abridged learner keeps in place of its groups of images and its activations."""

from typing import Any

from numpy.typing import NDArray

from cas_core.errors import Undefined
from cas_core.spec.measure import Setting
from cas_core.store.files import read_arrays
from cas_core.study import memo
from cas_core.study.learner import Learner

REPLICATES = "replicates"


def floor_name(learner: Learner, pair: tuple[str, str]) -> str:
    """By position, because a domain's name may hold anything."""
    return "floor." + ".".join(sorted(str(learner.domains.index(domain)) for domain in pair))


def kept(learner: Learner, name: str, setting: Setting | None = None) -> NDArray[Any] | None:
    """None for a result that is to be computed as usual. Give the setting that it depends on."""
    if learner.summary is None:
        return None
    value = memo.read(learner.files[learner.summary], read_arrays).get(name)
    stored = learner.summary.setting
    if value is not None and setting and stored and setting != stored:
        raise Undefined(
            f"The example keeps most learners' noise only for K = {stored.k}, "
            f"ε = {stored.epsilon:g} and the {stored.kernel} kernel."
        )
    return value


def has_groups(learner: Learner) -> bool:
    return kept(learner, REPLICATES) is None
