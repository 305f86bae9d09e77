import shutil

import pytest

from cas_core.data.scan import scan, with_validation
from cas_core.errors import CasError
from tests.support.images import write_shapes

NAMED = ["a/bar/001.png", "b/dot/002.png"]


@pytest.fixture
def data(tmp_path):
    return write_shapes(tmp_path / "data", per_class=4, size=8)


def validated(data, text):
    (data.parent / "named.txt").write_text(text)
    catalog, domains = with_validation(scan(data), [data.parent / "named.txt"])
    rows = catalog.images.query("split == 'val'")
    return rows.loc[rows["domain"].isin(domains), "path"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "a/bar/001.png\nb/dot/002.png\nb/dot/gone.png",
        "Held back\n\nD:\\data\\A\\bar\\001.PNG\r\n'./b/dot/002.png'",
        "kfold/a/bar/001.png 1\nkfold/b/dot/002.png 2",
        "path,class,split\na/bar/001.png,bar,val\na/bar/002.png,bar,train\nb/dot/002.png,dot,val",
        "path,split\na/bar/001.png,val\na/bar/002.png,train\nb/dot/002.png,val",
    ],
)
def test_only_the_named_images_validate(data, text):
    assert validated(data, text) == NAMED


def test_a_folder_names_its_images(data):
    catalog, domains = with_validation(scan(data), [data / "a" / "dot"])
    assert domains == {"a"}
    rows = catalog.images.query("domain == 'a'")
    assert ((rows["split"] == "val") == (rows["label"] == "dot")).all()


def test_a_named_image_with_a_copy_in_training_does_not_count(data):
    shutil.copy(data / NAMED[0], data / "a/bar/copy.png")
    assert validated(data, "\n".join(NAMED)) == NAMED[1:]


@pytest.mark.parametrize(
    ("text", "cause"), [("bar/001.png", "may be a/bar/001.png or b/"), ("x.png", "names none")]
)
def test_a_list_that_settles_nothing_is_refused(data, text, cause):
    with pytest.raises(CasError, match=cause):
        validated(data, text)
