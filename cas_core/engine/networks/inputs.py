"""How timm, torchvision and transformers prepare a picture, as fields of `CheckpointFacts`.

The first two say so in their settings. An image processor of transformers may do anything, and
what it does is not always in its settings, so it is run on test pictures:

1. Black, red, green and blue pictures give its size, channel order, mean and deviation.
2. A ramp gives the length that it resizes to before it crops.
3. Of the preprocessings near that length, ours must equal its own on oblong pictures of noise.
"""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from timm.data import resolve_data_config

from cas_core.data.preprocessing import preprocess
from cas_core.data.saved_models import CONFIG, read_json
from cas_core.engine.networks.architectures import torchvision_transforms
from cas_core.engine.networks.huggingface import import_transformers
from cas_core.errors import CasError
from cas_core.settings.backbones import TORCHVISION
from cas_core.settings.models import Preprocessing

Facts = dict[str, Any]

# Resized, these give odd and even borders, and sides that round up and down.
_TEST_SHAPES = ((333, 211), (187, 301), (250, 163), (199, 256))
# In grey levels, on average. torch's filters and Pillow's differ by less than half of this, and
# a shift of one pixel gives several times as much.
_TOLERANCE = 1.0


def timm_inputs(config: Mapping[str, Any]) -> Facts:
    """Return how timm evaluates a model with this `pretrained_cfg`."""
    resolved = resolve_data_config(pretrained_cfg=dict(config))
    return {
        "image_size": resolved["input_size"][-1],
        "mean": np.broadcast_to(resolved["mean"], 3).tolist(),
        "std": np.broadcast_to(resolved["std"], 3).tolist(),
        "crop_mode": resolved["crop_mode"],
        "crop_share": resolved["crop_pct"],
        "filter": resolved["interpolation"],
        "rounding": "timm",
    }


def torchvision_inputs(name: str | None) -> Facts:
    """Return how torchvision evaluates a model. One that it does not name gets its usual way."""
    transforms = torchvision_transforms(name or f"{TORCHVISION}resnet18")
    size = transforms.crop_size[0]
    return {
        "image_size": size,
        "mean": transforms.mean,
        "std": transforms.std,
        "crop_mode": "center",
        "crop_share": size / transforms.resize_size[0],
        "filter": transforms.interpolation.value,
        "rounding": "torchvision",
    }


class ImageProcessor:
    """The image processor that transformers saved in `file`. Only the library's classes run."""

    def __init__(self, file: Path, settings: Mapping[str, Any]) -> None:
        transformers = import_transformers()
        is_named = "image_processor_type" in settings or "feature_extractor_type" in settings
        config = file.with_name(CONFIG)
        try:
            if is_named or (config.is_file() and "model_type" in read_json(config)):
                auto = transformers.AutoImageProcessor
                self._processor = auto.from_pretrained(file.parent, trust_remote_code=False)
            else:  # the plainest one follows its settings to the letter
                self._processor = transformers.ViTImageProcessor.from_dict(dict(settings))
            black = self._run(Image.new("RGB", (300, 300)))
            lit = [self._run(Image.new("RGB", (200, 200), c)) for c in ("red", "lime", "blue")]
        except Exception as error:  # each processor checks its settings in its own way
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
            raise CasError(f"transformers cannot run its {file.name} ({cause}).") from error
        height, width, _ = black.shape
        # None if it follows the picture's own, and 0 if it is oblong.
        self.size = None
        if black.shape == lit[0].shape:
            self.size = height if height == width else 0
        offsets = _centre(black)
        gains = np.stack([_centre(each) - offsets for each in lit], axis=1)  # [output, input]
        self.is_bgr = bool(gains.shape == (3, 3) and abs(gains[0, 2]) > abs(gains[0, 0]))
        if self.is_bgr:
            gains, offsets = gains[::-1], offsets[::-1]
        if gains.shape != (3, 3) or not np.array_equal(gains > 1e-6, np.eye(3, dtype=bool)):
            raise CasError(f"Its {file.name} mixes the colours.")
        self._std = 1 / gains.diagonal()
        self._mean = -offsets * self._std

    def colours(self) -> Facts:
        """Return all that it does to a pixel, as one mean and deviation of values in 0..1."""
        return {
            "mean": [round(value, 6) + 0.0 for value in self._mean.tolist()],  # never -0.0
            "std": [float(f"{value:.6g}") for value in self._std],
        }

    def geometry(self) -> Facts | None:
        """Return how it resizes and crops, or None if no preprocessing of ours does the same."""
        size, rng = self.size, np.random.default_rng(0)
        if not size or not 8 <= size <= 1024:
            return None
        noise = Image.fromarray(rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
        pictures = [noise.resize(shape, Image.Resampling.BILINEAR) for shape in _TEST_SHAPES]
        theirs = [self._pixels(picture) for picture in pictures]
        if any(pixels.shape != (size, size, 3) for pixels in theirs):
            return None

        def error(candidate: Preprocessing) -> float:
            ours = [preprocess(picture, candidate) for picture in pictures]
            return float(np.abs(np.subtract(ours, theirs)).mean(axis=(1, 2, 3)).max())

        resized = self._resized_side()
        resample = getattr(self._processor, "resample", None)
        method = "bilinear" if resample is None else Image.Resampling(resample).name.lower()
        candidates = (
            Preprocessing.parse(
                size=size, crop=crop, crop_share=size / side, filter=method, rounding=rounding
            )
            for side, crop, rounding in product(
                sorted({max(resized + step, size) for step in (-1, 0, 1)}),
                (False, True),
                ("transformers", "paddle"),
            )
        )
        best = min(candidates, key=error)
        if error(best) > _TOLERANCE:
            return None
        mode = "center" if best.crop else "squash"
        return {"crop_mode": mode} | best.model_dump(include={"crop_share", "filter", "rounding"})

    def _resized_side(self) -> int:
        """Return the side of a square picture before the crop, from how a ramp's slope changes."""
        ramp = self._pixels(Image.linear_gradient("L").convert("RGB"))  # 256 rows, 0 to 255
        rows = ramp[2:-2, len(ramp) // 2, 0]  # filters treat the edges differently
        slope = np.polyfit(np.arange(len(rows)), rows, 1)[0]
        return round(256 / slope) if slope > 0 else 0

    def _pixels(self, picture: Image.Image) -> NDArray[np.float64]:
        """Return what it shows the model, as RGB in 0..255."""
        values = self._run(picture)
        if self.is_bgr:
            values = values[..., ::-1]
        return 255 * (values * self._std + self._mean)

    def _run(self, picture: Image.Image) -> NDArray[np.float64]:
        values = self._processor(picture, return_tensors="pt")["pixel_values"][0]
        return values.permute(1, 2, 0).double().numpy()


def _centre(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values[values.shape[0] // 2, values.shape[1] // 2]
