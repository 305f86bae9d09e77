"""The seven data sets of the benchmark, each laid out as `domain/class/image`.

    python -m experiments.real_sets OUT --pacs DIR --aerial DIR --blood DIR --office DIR \
        --fruits-360 DIR --grocery DIR --sign-language DIR --signs DIR

Each folder is the data set as its authors publish it; docs/results.md gives the sources. A seeded
sample of each class is linked into `OUT`, and the digits are drawn there.
"""

import argparse
import random
from collections.abc import Iterable
from pathlib import Path

import h5py
from PIL import Image

from cas_core.data.digits import write_digits

# Enough for a folder of about 250 images, and little enough for two cores.
IMAGES_A_CLASS = {"pacs": 40, "aerial": 60, "blood": 60, "office": 24, "fruit": 40, "digits": 24}
SIGNS_A_CLASS = 40

# The kinds of fruit that both sets have, with the folders of each among Fruits-360's outlines.
FRUITS = {
    "Avocado": ("Avocado", "Avocado ripe"),
    "Banana": ("Banana",),
    "Kiwi": ("Kiwi",),
    "Lemon": ("Lemon", "Lemon Meyer"),
    "Orange": ("Orange",),
    "Pear": ("Pear", "Pear Abate", "Pear Williams"),
    "Pineapple": ("Pineapple",),
    "Pomegranate": ("Pomegranate",),
}


def link_sample(images: Iterable[Path], folder: Path, count: int) -> None:
    """Link a seeded sample of the images into a folder."""
    everything = sorted(images)
    chosen = random.Random(0).sample(everything, min(count, len(everything)))
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(chosen):
        link = folder / f"{number:03}{image.suffix}"
        if not link.exists():
            link.symlink_to(image.resolve())


def link_tree(published: Path, folder: Path) -> None:
    """Sample a data set that is already laid out as `domain/class/image`."""
    for images in published.glob("[!.]*/*/"):
        target = folder / images.parent.name.lower() / images.name
        link_sample(images.iterdir(), target, IMAGES_A_CLASS[folder.name])


def link_fruit(fruits_360: Path, grocery: Path, folder: Path) -> None:
    """Make two domains of fruit: outlines on white, and photos of piles on a shop's shelves."""
    count = IMAGES_A_CLASS[folder.name]
    for fruit, varieties in FRUITS.items():
        studio = [image for each in varieties for image in fruits_360.glob(f"*/{each}/*.jpg")]
        link_sample(studio, folder / "studio" / fruit.lower(), count)
        shelves = grocery.glob(f"dataset/t*/Fruit/{fruit}/**/*.jpg")
        link_sample(shelves, folder / "shop" / fruit.lower(), count)


def link_signs(sign_language: Path, signs: Path, folder: Path) -> None:
    """Make two domains of hands that show 0 to 5, one from each collection."""
    with h5py.File(signs / "test_signs.h5") as file:
        images, labels = file["test_set_x"][:], file["test_set_y"][:]
    for number, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        place = folder / "wall" / str(label)
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(place / f"{number:03}.png")
    for label in map(str, set(labels)):
        photos = (sign_language / "Dataset" / label).iterdir()
        link_sample(photos, folder / "table" / label, SIGNS_A_CLASS)


def main() -> None:
    """Lay out every data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    trees = "pacs", "aerial", "blood", "office"
    for name in (*trees, "fruits-360", "grocery", "sign-language", "signs"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    folders = parser.parse_args()
    for name in trees:
        link_tree(getattr(folders, name), folders.out / name)
    link_fruit(folders.fruits_360, folders.grocery, folders.out / "fruit")
    link_signs(folders.sign_language, folders.signs, folders.out / "signs")
    write_digits(folders.out / "digits", IMAGES_A_CLASS["digits"])


if __name__ == "__main__":
    main()
