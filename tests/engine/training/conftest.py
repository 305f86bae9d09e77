import pytest

from tests.support.images import write_shapes
from tests.support.training import fold_data, small_backbone


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), per_class=15)


@pytest.fixture(scope="session")
def sources(shapes_folder, tmp_path_factory):
    return fold_data(shapes_folder, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def convnet():
    return small_backbone()
