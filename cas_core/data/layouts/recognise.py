"""Which layout a file or folder is."""

from pathlib import Path

from cas_core.data.layouts.folders import read_folders
from cas_core.data.layouts.listing import Listing
from cas_core.data.layouts.tree import walk
from cas_core.spec.dataset import DataOptions


def list_images(location: Path, options: DataOptions) -> Listing:
    return read_folders(walk(location), options.layout)
