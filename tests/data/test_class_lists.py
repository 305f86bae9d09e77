import pytest

from cas_core.data.classes import outputs_of, read_classes
from cas_core.errors import CasError

CLASSES = ("alarm clock", "digit 1", "dog")


def outputs(tmp_path, text, classes=CLASSES, encoding="utf-8"):
    (tmp_path / "classes.txt").write_text(text, encoding)
    return outputs_of(classes, read_classes(tmp_path / "classes.txt", classes, 3))


@pytest.mark.parametrize(
    "text",
    [
        "dog\nalarm clock\ndigit 1",
        "My classes\r\n\r\nDog \r\nAlarm_Clock\r\n\r\ndigit 1\r\n",
        "dog, alarm clock, digit 1\n",
        '["dog", "alarm clock", "digit 1"]',
        "index;class\n1;alarm clock\n0;dog\n2;digit 1\n;\n",
        "id,name,notes\n0,dog,pet\n1,alarm clock,\n2,digit 1,thin",
        "alarm clock 2\ndigit 1 3\ndog 1",
        '{\n "alarm clock": 1,\n "digit 1": 2,\n "dog": 0\n}',
        '{"alarm clock": 1, "digit 1": 2, "dog": 0}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_as_people_write_it(tmp_path, text, encoding):
    assert outputs(tmp_path, text, encoding=encoding) == (1, 2, 0)


def test_a_number_that_is_part_of_a_name_is_no_place(tmp_path):
    assert outputs(tmp_path, "digit 2\ndigit 0\ndigit 1", ("digit 0", "digit 1")) == (1, 2)


def test_a_line_too_many_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "classes.txt").write_text("dog\nalarm clock\ndigit 1\ncat")
    assert len(read_classes(tmp_path / "classes.txt", CLASSES, 3)) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dog\nalarm\ndigit 1", "lacks 'alarm clock'. It has 'alarm'"),
        ("0 dog\n0 alarm clock\n2 digit 1", "do not count up"),
        ("", "lacks"),
    ],
)
def test_a_bad_list_names_its_fault(tmp_path, text, cause):
    with pytest.raises(CasError, match=cause):
        outputs(tmp_path, text)
