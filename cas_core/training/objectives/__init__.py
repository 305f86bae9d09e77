"""One file an objective."""

from cas_core.spec.names import Objective
from cas_core.training.objectives.cirl import Cirl
from cas_core.training.objectives.coral import Coral
from cas_core.training.objectives.dann import Dann
from cas_core.training.objectives.erm import Erm
from cas_core.training.objectives.irm import Irm
from cas_core.training.objectives.mixup import Mixup

OBJECTIVE_TYPES: dict[Objective, type[Erm]] = {
    "erm": Erm,
    "irm": Irm,
    "coral": Coral,
    "dann": Dann,
    "mixup": Mixup,
    "cirl": Cirl,
}
