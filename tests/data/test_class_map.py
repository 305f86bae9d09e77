import pytest

from cas_core.data.scan import scan, scan_new_domain
from cas_core.data.splits import make_fold
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from tests.support.images import write_shapes


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apart")
    for domain, classes in {
        "a": ["auto", "hund"],
        "b": ["Drive", "dog"],
        "c": ["Car", "pup"],
    }.items():
        write_shapes(folder, [domain], classes, per_class=2, size=8)
    return folder


def mapped(top, text, encoding="utf-8"):
    (top / "map.csv").write_text(text, encoding)
    return DataOptions(class_map=str(top / "map.csv"))


def test_domains_that_share_no_class_are_refused(apart):
    with pytest.raises(CasError, match=r"'a' and 'b' share no class name.*'auto'.*--class-map"):
        scan(apart)


def test_sources_that_only_the_held_out_domain_joins_are_refused(top):
    for domain, classes in {"a": "wx", "b": "yz", "c": "wxyz"}.items():
        write_shapes(top, [domain], classes, per_class=2, size=8)
    catalog = scan(top).catalog
    assert make_fold(catalog, ["a", "c"]).classes == tuple("wxyz")
    with pytest.raises(CasError, match="share no class name"):
        make_fold(catalog, ["a", "b"])


@pytest.mark.parametrize(
    "text",
    [
        "auto,car\ndrive,car\nhund,dog\npup,dog\n",
        'Our names\n\nFrom;To;\n"AUTO";car;\n;;\ndrive; car;\r\nhund;dog;\npup;dog;',
        "class\talias\ncar\tauto\ncar\tdrive\ndog\thund\ndog\tpup\n",
        "from,note,to\nauto,,car\ndrive,old,car\nhund,,dog\npup,,dog\nCar,stays,\n",
        "Names, by hand\nauto;car\ndrive;car\n# dogs\nhund;dog\npup;dog\n",
        '{"auto": "car", "drive": "car", "dog": ["hund", "pup"]}',
    ],
)
def test_a_class_map_joins_the_names(apart, top, text):
    catalog = scan(apart, mapped(top, text, "utf-8-sig")).catalog
    assert catalog.counts.to_dict("index") == {d: {"car": 2, "dog": 2} for d in "abc"}
    assert not any("lacks" in note for note in catalog.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("car,auto\ncar,drive\n", "line 2: 'car' cannot be both 'auto' and 'drive'"),
        ("auto,drive,car\n", "line 1 holds 3 names"),
        ("auto,car\ndrive,\n", "line 2 holds 1 name"),
        ("ant,bee\n", "starts from 'ant', but the data has"),
        ("", "maps no class"),
        ("auto -> car\n", "maps no class.*as in auto,car"),
        ("auto,car\ndrive,car,van\n", "line 2: The row has more cells"),
        ('{"auto": null}', "must stand for one name"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deeply nested"),
    ],
)
def test_a_wrong_class_map_is_named(apart, top, text, message):
    with pytest.raises(CasError, match=message):
        scan(apart, mapped(top, text))


def test_a_new_domain_s_folders_are_mapped(apart, top):
    options = mapped(top, "auto,car\nhund,dog\n")
    catalog = scan_new_domain(apart / "a", "new", ["car", "dog"], options=options).catalog
    assert catalog.counts.to_dict("index") == {"new": {"car": 2, "dog": 2}}
