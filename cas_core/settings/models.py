"""The settings that determine a model's weights, apart from its data."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cas_core.settings.base import NAME, Held, Settings
from cas_core.settings.names import Regularizer, Sites

Value = bool | int | float | str
Filter = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]  # Pillow's
# Whose way of rounding a resize and a crop to whole pixels to follow.
Rounding = Literal["none", "timm", "torchvision", "transformers", "paddle"]
Partners = Literal["any", "same_domain", "other_domain"]
LARGEST_IMAGE = 1024  # pixels along a side
CIRL_MODULES = ("intervention", "factorization", "mask")


class Preprocessing(Settings):
    """How a picture becomes the square that a network sees: see `data/preprocessing.py`."""

    size: int = Field(default=224, ge=8, le=LARGEST_IMAGE)
    crop: bool = False  # keep the proportions and cut out a square, rather than squeeze
    crop_share: float = Field(default=1.0, gt=0, le=1)  # of the side; the rest is a border, cut off
    filter: Filter = "bilinear"
    rounding: Rounding = "none"


class Recipe(Settings):
    """The training settings. The defaults are the CAS paper's."""

    preprocessing: Preprocessing = Preprocessing()
    sites: Sites = "spread"
    epochs: PositiveInt = 30
    steps: PositiveInt | None = None  # replaces `epochs` when set
    batch_size: Held = 32  # images from each source domain in one step
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: PositiveFloat = 5e-5
    head_rate_factor: PositiveFloat = 1.0  # for the head, and for CIRL's other new layers
    # These two matter only where every weight trains. `relative_rate` fits the rate to the scale
    # of the backbone's weights, which differs tenfold between published ResNets.
    batch_norm: Literal["learning", "frozen"] = "learning"
    relative_rate: bool = False
    head_first: bool = False  # fit the head on the frozen features before the first step
    blend: float = Field(default=0, ge=0, le=1)  # the starting weights' share in the final ones
    schedule: Literal["constant", "cosine", "step"] = "constant"
    weight_decay: NonNegativeFloat = 0.0  # the `weight_decay` regularizer adds to it
    # `cached` draws on `copies` seeded augmentations of each image, so the prefix is still shared.
    augment: Literal["none", "cached", "fresh"] = "fresh"
    copies: Held = 2
    smallest_crop: float = Field(default=0.7, gt=0, le=1)  # as a share of the area
    flip: bool = True
    jitter: float = Field(default=0.3, ge=0, le=0.5)
    greyscale: float = Field(default=0, ge=0, le=1)  # the share of images that lose their colour
    balance_classes: bool = False
    pretrain_steps: PositiveInt = 600  # for `convnet`, which has no published weights
    cpu_precision: Literal["float32", "bfloat16"] = "float32"  # where the CPU has it


class Cirl(Settings):
    """CIRL's modules and their settings, with the paper's symbols."""

    intervention: bool = True
    factorization: bool = True
    mask: bool = True
    eta: float = Field(default=1.0, ge=0, le=1)  # the largest share of the partner's amplitude
    tau: float = Field(default=5.0, ge=0)  # the factorization loss's weight
    kappa: float = Field(default=0.6, gt=0, lt=1)  # the share of features that the mask keeps
    features: Held | None = None  # N; the backbone's own width when unset
    partners: Partners = "any"
    mask_kind: Literal["adversarial", "soft"] = "adversarial"  # `soft` is the authors'
    mask_strength: float = Field(default=1.0, gt=0, le=1)  # how much of a hidden feature is lost
    warmup: float = Field(default=0.1, ge=0, lt=1)  # the share of steps with no mask and a low τ

    @property
    def switched_off(self) -> list[str]:
        """The names of the modules that are off."""
        return [module for module in CIRL_MODULES if not getattr(self, module)]


class Build(Settings):
    """How a model departs from the plain architecture that its backbone's name stands for."""

    arguments: str = "{}"  # timm's keywords, as JSON. With `num_classes` it keeps its classifier
    config: str = ""  # of a `transformers` model, as JSON
    factory: str = ""  # FILE.py:FUNCTION, without the folder. It names code, and never loads any
    factory_digest: str = ""  # of that file's text
    logits: tuple[float, ...] = ()  # the factory's model's first few, on a fixed image
    sites: tuple[str, ...] = ()  # submodules, in place of those that the recipe's scheme finds
    norm_epsilon: PositiveFloat | None = None
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # mean and deviation


class LearnerSpec(Settings):
    """One model: its backbone, its objective and how it trains."""

    backbone: str = "resnet18"
    # The hash of weights kept in the study, in place of the hub's. It becomes a file's name.
    weights: str | None = Field(default=None, pattern=r"^[0-9a-f]+$")
    build: Build = Build()
    objective: str = Field(default="erm", pattern=NAME)
    regularizer: Regularizer = "none"
    ratio: PositiveInt | None = 4  # r; without it there are no adapters and every weight trains
    seed: NonNegativeInt = 0
    recipe: Recipe = Recipe()
    cirl: Cirl = Cirl()
    objective_settings: tuple[tuple[str, Value], ...] = ()  # its objective's own, by name
    plugin: str | None = None  # the hash of the file that defines its objective, if not built in
    shuffle_labels: bool = False  # a control that has nothing to learn

    @property
    def intervenes(self) -> bool:
        """Whether each batch holds its images once more, with mixed amplitudes."""
        return self.objective == "cirl" and self.cirl.intervention

    @property
    def single_threaded(self) -> bool:
        """`convnet`'s operations are too small to share out, so its folds take a core each."""
        return self.backbone == "convnet"
