"""The backbones that users can name, known without torch.

What determines a model's weights, apart from its data.
"""

import difflib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cas_core.errors import CasError
from cas_core.settings.base import NAME, Held, Settings
from cas_core.settings.names import Regularizer, Sites, normalise

TORCHVISION = "torchvision:"  # before the name of a model that this library builds

# Both papers start from torchvision's weights. A bare name means timm's own, which differ greatly.
PAPERS_WEIGHTS = {name: f"{name}.tv_in1k" for name in ("resnet18", "resnet50")}

_OURS = ("convnet", "vit_base", "dinov2_small")
_ALIASES = {
    "vit_tiny": "vit_tiny_patch16_224",
    "vit_small": "vit_small_patch16_224",
    "vit_large": "vit_large_patch16_224",
    "dinov2_base": "vit_base_patch14_dinov2",
    "dinov2_large": "vit_large_patch14_dinov2",
    "deit_tiny": "deit_tiny_patch16_224",
    "deit_small": "deit_small_patch16_224",
    "deit_base": "deit_base_patch16_224",
    "mixer": "mixer_b16_224",
    "mlp_mixer": "mixer_b16_224",
    "mobilenet": "mobilenetv2_100",
    "mobilenetv2": "mobilenetv2_100",
    "mobilenetv3": "mobilenetv3_large_100",
    "convnext": "convnext_tiny",
    "swin_tiny": "swin_tiny_patch4_window7_224",
}
_ON_THE_HUB = {"google/vit-base-patch16-224": "vit_base", "facebook/dinov2-small": "dinov2_small"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_PREFIX = re.compile(r"^(hf[-_]hub:|hf:(//)?|https://huggingface\.co/)")
_FILE_SUFFIXES = (".pt", ".pth", ".tar", ".pkl", ".ckpt", ".bin", ".safetensors")
# Their head is not linear, or what they do to an image depends on how they were first loaded.
_NOT_FROM_TORCHVISION = ("squeezenet", "googlenet", "inception")


Value = bool | int | float | str
Partners = Literal["any", "same_domain", "other_domain"]
CIRL_MODULES = ("intervention", "factorization", "mask")


@cache
def _registered(library: str) -> frozenset[str]:
    """Read from the library's source, since importing it takes seconds and brings torch."""
    found = find_spec(library)
    files = Path(found.origin).with_name("models").glob("*.py") if found and found.origin else ()
    builder = re.compile(r"^@register_model.*\n(?:[@ )].*\n)*def (\w+)", re.MULTILINE)
    return frozenset(name for file in files for name in builder.findall(file.read_text("utf-8")))


def timm_models() -> frozenset[str]:
    return _registered("timm")


def torchvision_models() -> set[str]:
    return {n for n in _registered("torchvision") if not n.startswith(_NOT_FROM_TORCHVISION)}


def is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name))


def hub_repository(typed: str, folder: Path = Path()) -> str | None:
    """owner/name, if a checkpoint is typed so. A path that starts in `folder` is a path."""
    if prefix := _HUB_PREFIX.match(typed):
        return typed[prefix.end() :]
    is_path = typed.endswith(_FILE_SUFFIXES) or (folder / typed.partition("/")[0]).is_dir()
    return typed if is_hub_name(typed) and not is_path else None


def backbone_name(typed: str) -> str:
    """The name as studies record it. A timm weight tag, as in `resnet50.a1_in1k`, is kept."""
    name = _HUB_PREFIX.sub("", typed.strip()).removeprefix("timm/")
    if is_hub_name(name):
        return _ON_THE_HUB.get(name, name)
    architecture, dot, tag = name.partition(".")
    library, _, architecture = normalise(architecture).rpartition(":")
    known = {name: TORCHVISION + name for name in sorted(torchvision_models()) if not dot}
    if f"{library}:" != TORCHVISION:
        known |= {name: name for name in (*sorted(timm_models()), *_OURS)} | _ALIASES
    unspaced = {name.replace("_", "").lower(): meant for name, meant in known.items()}
    exact = architecture in timm_models() and not library
    meant = architecture if exact else unspaced.get(architecture.replace("_", ""))
    if meant and library in ("", "torchvision") and re.fullmatch(r"[\w.-]*", tag):
        return meant + dot + tag.lower()
    nearest = difflib.get_close_matches(architecture, list(known), n=1, cutoff=0.6)
    offer = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise CasError(
        f"Unknown backbone {typed!r}.{offer} Name a model of timm's or torchvision's, or one on "
        "the Hugging Face hub. A saved model's folder goes with --weights, and a model of your "
        "own with `cas add-model --factory FILE.py:FUNCTION`."
    )


class Preprocessing(Settings):
    """How a picture becomes the square that a network sees."""

    size: int = Field(default=224, ge=8, le=1024)
    crop: bool = False  # cut out the central square, rather than resize the whole picture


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
