"""What determines a learner's weights, apart from its data."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from cas_core.spec.base import Settings
from cas_core.spec.names import Objective, Regularizer, Sites


class Preprocessing(Settings):
    """How a picture becomes the square that a network sees."""

    size: int = Field(224, ge=8, le=1024)
    crop: bool = False  # cut out the central square, rather than resize the whole picture


class Recipe(Settings):
    """The training settings that a pool shares. The defaults are the CAS paper's."""

    preprocessing: Preprocessing = Preprocessing()
    sites: Sites = "spread"
    epochs: PositiveInt = 30
    steps: PositiveInt | None = None  # replaces `epochs` when set
    batch_size: PositiveInt = 32  # images from each source domain in one step
    learning_rate: PositiveFloat = 5e-5
    # `cached` draws on `copies` seeded augmentations of each image, so the prefix is still shared.
    augment: Literal["none", "cached", "fresh"] = "fresh"
    copies: PositiveInt = 2
    balance_classes: bool = False
    pretrain_steps: PositiveInt = 600  # for `convnet`, which has no published weights


class Cirl(Settings):
    """CIRL's modules and their settings, with the paper's symbols."""

    intervention: bool = True
    factorization: bool = True
    mask: bool = True
    eta: float = Field(1.0, ge=0, le=1)  # the largest share of the partner's amplitude
    tau: float = Field(5.0, ge=0)  # the factorization loss's weight
    kappa: float = Field(0.6, gt=0, lt=1)  # the share of features that the mask keeps
    features: PositiveInt | None = None  # N; the backbone's own width when unset
    partners: Literal["any", "same_domain", "other_domain"] = "any"


class LearnerSpec(Settings):
    backbone: str = "resnet18"
    weights: str | None = None  # the hash of weights kept in the study, in place of the hub's
    objective: Objective = "erm"
    regularizer: Regularizer = "none"
    ratio: PositiveInt | None = 4  # r; without it there are no adapters and every weight trains
    seed: NonNegativeInt = 0
    recipe: Recipe = Recipe()
    cirl: Cirl = Cirl()
    shuffle_labels: bool = False  # a control that has nothing to learn
