"""Installs a shipped study in a workspace."""

import shutil
import tarfile
from pathlib import Path

from cas_core.errors import CasError
from cas_core.jobs.execution.status import holding
from cas_core.store.scratch import scratch_folder
from cas_core.store.space import writing_to
from cas_core.store.study_folder import StudyFolder
from cas_core.store.workspace import Workspace

# The folders in a pack.
STUDY, IMAGES = "study", "images"


def pack_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.tar.xz")


def unpack(name: str, folder: Path) -> StudyFolder:
    """The files get today's date, so that nothing cached of an earlier pack is taken for them."""
    with writing_to(folder), tarfile.open(pack_path(name)) as pack:
        for member in pack:
            if content := pack.extractfile(member):
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(content.read())
    return StudyFolder(folder / STUDY)


def install_example(workspace: Workspace, name: str) -> str:
    """It appears whole or not at all."""
    with holding(workspace, name), scratch_folder(workspace, "import") as scratch:
        if workspace.study(name).path.exists():
            raise CasError(f"There is already a study {name!r}.")
        study = unpack(name, scratch)
        if (scratch / IMAGES).exists():
            root = workspace.path / "data" / name
            shutil.copytree(scratch / IMAGES, root, dirs_exist_ok=True)
            for catalog in study.catalog_records():
                workspace.set_image_root(name, catalog.key, root)
        study.path.rename(workspace.study(name).path)
    return name
