"""Reading a page that ran without a browser."""

import html
import json
import re
from urllib.parse import parse_qsl

from pages.parts.links import page_files


def said(app, style=""):
    """The sentences of a page as a visitor reads them; with `style`, only those of that kind."""
    bodies = (element.proto.body for element in app.get("html"))
    wanted = (body for body in bodies if re.match(rf'\s*<\w+ class="[^"]*cas-{style}', body))
    return "\n".join(html.unescape(re.sub(r"<[^>]+>", "", body)) for body in wanted)


def figure(app, name):
    """A chart's Plotly JSON."""
    (chart,) = (c for c in app.get("bidi_component") if c.proto.id.endswith(f"chart-{name}"))
    return json.loads(json.loads(chart.proto.json)["figure"])


def marked(app, name, mark):
    """The cells of a heatmap that carry a mark, as (row, column)."""
    traces = (trace for trace in figure(app, name)["data"] if trace.get("name") == mark)
    return {cell for t in traces for cell in zip(t["y"], t["x"], strict=True) if cell[0]}


def table(app, name):
    (found,) = (t for t in app.dataframe if t.proto.alt == f"Table: {name}")
    return found.value


def press(app, label):
    next(button for button in app.button if button.label == label).click().run()
    assert not app.exception


def links(app):
    """The parameters of each link, by its label."""
    return {x.proto.label: dict(parse_qsl(x.proto.query_string)) for x in app.get("page_link")}


def follow(app, label, page):
    """Go to a page with the parameters of the link that has this label."""
    params = links(app)[label]
    app.query_params.clear()
    app.query_params.update(params)
    app.switch_page(page_files()[page]).run()
    assert not app.exception
    return app


def html_of(app):
    """All the HTML of a page, without its styles."""
    bodies = (element.proto.body for element in app.get("html"))
    return "".join(body for body in bodies if not body.startswith("<style"))
