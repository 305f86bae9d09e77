import pytest
from PIL import Image

from cas_core.data.digits import DESCRIPTION, write_digits
from cas_core.data.scan import scan
from cas_core.errors import CasError


def test_the_demo_has_four_described_domains_of_distinct_images(top):
    write_digits(top, per_class=3)
    catalog = scan(top).catalog
    assert catalog.counts.shape == (4, 10) and catalog.images["id"].nunique() == 120
    assert catalog.classes == tuple(f"digit {digit}" for digit in range(10))
    assert all(repr(domain) in DESCRIPTION for domain in catalog.domains)
    assert {Image.open(top / path).size for path in catalog.images["path"]} == {(32, 32)}


def test_a_killed_build_is_finished_by_the_next(top, monkeypatch):
    write_digits(top / "whole", 2, 2)
    write_digits(top / "killed", 1, 2)

    def die(image, file, kind):
        file.write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Image.Image, "save", die)
        write_digits(top / "killed", 2, 2)
    write_digits(top / "killed", 2, 2)
    assert scan(top / "killed").catalog.key == scan(top / "whole").catalog.key


def test_more_images_than_there_is_handwriting_are_refused(top):
    with pytest.raises(CasError, match="1 to 250"):
        write_digits(top, per_class=251)
