import pytest

from cas_core.data.paths import match_paths

KNOWN = ["a/dog/1.png", "a/cat/1.png", "b/dog/1.png", "a/dog/my café.jpg", "a/cat/007.png"]
KNOWN += ["a/IMG.jpg", "a/img.jpg", "x.parquet#0000003"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a/dog/1.png", ["a/dog/1.png"]),
        ("D:\\Data\\A\\Cat\\1.PNG", ["a/cat/1.png"]),
        ("./cat//1.png", ["a/cat/1.png"]),
        ("gs://bucket/set/b/dog/1.png", ["b/dog/1.png"]),
        ("/data/local-files/?d=a%5Cdog%5Cmy%20caf%C3%A9.jpg", ["a/dog/my café.jpg"]),
        ("https://example.org/b/dog/1.png?X-Amz-Date=1&sig=a/b", ["b/dog/1.png"]),
        ("/data/upload/3/8a3f9c1e-007.png", ["a/cat/007.png"]),
        ("/elsewhere/my cafe\u0301.jpg", ["a/dog/my café.jpg"]),
        ("7.0", ["a/cat/007.png"]),
        ("x.parquet#0000003", ["x.parquet#0000003"]),
        ("IMG.jpg", ["a/IMG.jpg"]),
        ("A/img.jpg", ["a/img.jpg"]),
        ("Img.jpg", ["a/IMG.jpg", "a/img.jpg"]),
        ("dog/1.png", ["a/dog/1.png", "b/dog/1.png"]),
        ("b/cat/1.png", []),
        ("a/dog/007.png", []),
        ("a/dog/1.jpg", []),
        ("7.png", []),
        ("", []),
    ],
)
def test_a_path_means_the_images_that_share_its_longest_ending(typed, meant):
    assert match_paths([typed], KNOWN) == {typed: meant}


def test_a_path_from_another_domain_does_not_take_an_image_that_is_named():
    found = match_paths(["photo/dog/1.png", "sketch/dog/1.png"], ["photo/dog/1.png"])
    assert found == {"photo/dog/1.png": ["photo/dog/1.png"], "sketch/dog/1.png": []}
