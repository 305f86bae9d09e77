import csv
import html
import io
import re

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from cas_core.display.heatmaps import Axis
from cas_core.display.text import csv_bytes, markdown_text, message, plotly_text

quick = settings(max_examples=100, derandomize=True, deadline=None)
markup_like = st.text("<>&%{}$![]()_*`\\:-=@#aw.猫 ")


@quick
@given(markup_like)
def test_plotly_reads_back_what_was_typed(typed):
    escaped = plotly_text(typed)
    assert html.unescape(escaped) == typed
    assert not re.search(r"<|%\{|\$", escaped)


@quick
@given(markup_like)
def test_markdown_has_no_bare_punctuation(typed):
    escaped = markdown_text(typed)
    assert re.sub(r"\\(.)", r"\1", escaped).replace("\u2060", "") == typed
    assert set(re.sub(r"\\.", "", escaped)) <= set("aw猫 \u2060")


def test_a_message_sets_its_commands_as_code_and_the_rest_as_text():
    assert message("<b>: run `cas mend <x>`") == "&lt;b&gt;: run <code>cas mend &lt;x&gt;</code>"


def test_a_spreadsheet_runs_no_cell_and_numbers_stay_numbers():
    table = pd.DataFrame({"=head": ["=1+1", " @x", "-a", "猫,b", None], "n": [-1.5, 2, 3, 4, None]})
    rows = list(csv.reader(io.StringIO(csv_bytes(table).decode("utf-8-sig"))))
    assert [row[0] for row in rows] == ["'=head", "'=1+1", "' @x", "'-a", "猫,b", ""]
    assert [row[1] for row in rows] == ["n", "-1.5", "2.0", "3.0", "4.0", ""]


def test_long_names_that_start_alike_keep_their_own_cells():
    axis = Axis(
        ["a very long class name, one", "a very long class name, two", "7"], shown=[2, 1, 0]
    )
    assert [axis.index_of(label) for label in axis.labels] == [2, 1, 0]
    assert max(map(len, axis.labels)) <= 18
