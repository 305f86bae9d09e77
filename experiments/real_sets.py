"""The six data sets of the benchmark, each laid out as `domain/class/image`.

    python -m experiments.real_sets OUT --pacs DIR --aerial DIR --blood DIR --office DIR \
        --fruits-360 DIR --grocery DIR

Each folder is the data set as its authors publish it; docs/results.md gives the sources. A seeded
sample of each class is linked into `OUT`, and the digits are drawn there.
"""

import argparse
import random
from collections.abc import Iterable
from pathlib import Path

from cas_core.data.digits import write_digits

# Enough for a folder of about 250 images, and little enough for two cores.
IMAGES_A_CLASS = {"pacs": 40, "aerial": 60, "blood": 60, "office": 24, "fruit": 40, "digits": 24}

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


def main() -> None:
    """Lay out every data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    for name in ("pacs", "aerial", "blood", "office", "fruits-360", "grocery"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    folders = parser.parse_args()
    for name in ("pacs", "aerial", "blood", "office"):
        link_tree(getattr(folders, name), folders.out / name)
    link_fruit(folders.fruits_360, folders.grocery, folders.out / "fruit")
    write_digits(folders.out / "digits", IMAGES_A_CLASS["digits"])


if __name__ == "__main__":
    main()
