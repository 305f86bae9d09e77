"""The JSON records of a study. docs/format.md describes where each lies."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from cas_core.data.catalog import Problem, skipped_by_reason
from cas_core.settings.added import Added
from cas_core.settings.measurements import FULL, Extraction, Fold, Setting, Window
from cas_core.settings.models import LearnerSpec, Recipe
from cas_core.study.migrations import FORMAT_VERSION

# Keys become file names, and a study may come from a stranger.
Key = Annotated[str, Field(pattern=r"^[0-9a-f]+$")]
Origin = Literal["trained", "finetuned", "added", "repaired"]
RepairMethod = Literal["unlabelled", "few_labels"]


def now() -> datetime:
    """Return the time in UTC."""
    return datetime.now(UTC)


class Versioned(BaseModel):
    """The one field that every format's manifest has."""

    format_version: int


class Manifest(Versioned):
    """What a study says of itself."""

    created: datetime = Field(default_factory=now)
    description: str = ""


class Edits(BaseModel):
    """What users change by hand. It is part of no key."""

    model_config = ConfigDict(extra="forbid")  # or a misspelt key would be ignored, then lost

    default_setting: Setting = Setting()
    unit_names: dict[str, dict[str, str]] = {}  # model → unit → name


class CatalogRecord(BaseModel):
    """All of a catalog but its rows."""

    key: Key
    role: Literal["data", "assessed"]
    used: datetime = Field(default_factory=now)
    fingerprints: dict[str, str]
    classes: tuple[str, ...]
    counts: dict[str, dict[str, int]]
    layout: str
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]
    window: Window = FULL  # the only one before it could be chosen

    @property
    def domains(self) -> tuple[str, ...]:
        """The names of its domains."""
        return tuple(self.fingerprints)

    @property
    def remarks(self) -> list[str]:
        """What its reader should know: why files were skipped, and the notes."""
        # A note that starts with the domain's name is on training, which an assessed one is spared.
        notes = list(self.notes)
        if self.role == "assessed":
            notes = [note for note in notes if not note.startswith(f"{self.domains[0]}: ")]
        return [*skipped_by_reason(self.problems), *notes]


class CatalogRows(BaseModel):
    """The columns of a catalog's images."""

    id: list[int]
    path: list[str]
    domain: list[str]
    label: list[str]
    split: list[str]
    group: list[int] = []  # for data whose images come in groups, such as patients
    look: list[Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")]] = []


class Repaired(BaseModel):
    """How a model was made from another. The rest of its record is that one's."""

    parent: str
    domain: str
    method: RepairMethod
    labels: int
    made: datetime = Field(default_factory=now)


class LearnerRecord(BaseModel):
    """What a model is. It is written when it is planned, and whenever a run asks more of it."""

    format_version: int = FORMAT_VERSION
    origin: Origin
    spec: LearnerSpec
    fold: Fold
    target: str | None
    catalog: Key
    extractions: tuple[Extraction, ...] = ()  # all that were asked for, the latest last
    added: Added | None = None  # set when that is the origin, or the parent's
    repaired: Repaired | None = None
    pooled_as: Recipe | None = None  # in a sweep, the recipe that the model's pool goes by
    pretrained: Key | None = None  # the `convnet` that its fold trains to put its adapters on

    @property
    def pool_recipe(self) -> Recipe:
        """The recipe that it shares with the other models of its pool."""
        return self.pooled_as or self.spec.recipe

    @property
    def is_live(self) -> bool:
        """Whether it was a module in its user's process, which the study cannot run again."""
        return bool(self.added and self.added.live_sites)

    @property
    def backbone_key(self) -> str | None:
        """The key of its backbone's weights, if they lie in the study."""
        return self.spec.weights or self.pretrained


class TrainingRecord(BaseModel):
    """How a model's training went. It is written after the weights, and marks it as trained."""

    checksum: int = 0  # of the weights that the model's measurements were taken with
    backbone_magnitude: float | None = None  # of the frozen weights that adapters were fitted to
    history: dict[str, list[float]] = {}
    seconds: float = 0
    device: str = ""
    versions: dict[str, str] = {}
    on_other_copy: bool = False  # of the images, which may have been split otherwise


class Failure(BaseModel):
    """Why a model's last task failed."""

    message: str
    log: str = ""
