import pytest

from cas_core.data.scan import scan
from tests.support.images import write_shapes


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """A scan of plain folders, never to be changed. DomainNet, too, has a class named `train`."""
    folder = tmp_path_factory.mktemp("plain") / "images"
    return scan(write_shapes(folder, ("Real World", "café"), ("alarm clock", "dog", "train"), 5, 8))


@pytest.fixture
def top(tmp_path):
    """An empty folder so deep that a search nearby meets no other test's images."""
    folder = tmp_path / "far" / "down"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def shapes(top):
    return write_shapes(top / "shapes", ("a", "b"), per_class=10, size=8)
