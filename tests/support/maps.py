"""For tests of attention maps: a worker in this process, and the grid read back as text."""

import html
import re

from cas_core.workers import call


def answer_here(monkeypatch):
    """Answer in this process. Gives the list of the kinds of request that it gets."""
    asked = []

    def ask(request):
        asked.append(type(request))
        return call(request)

    for module in ("workers", "circuits.concepts", "circuits.faithfulness"):
        monkeypatch.setattr(f"cas_core.{module}.ask", ask)
    monkeypatch.setattr("pages.parts.attention.warm_up", lambda: None)
    return asked


def grid(app):
    """Each block as rows of text, the headings first. A wrong prediction starts with ×."""
    (body,) = (
        e.proto.body for e in app.get("html") if e.proto.body.startswith('<div class="cas-m')
    )
    blocks = []
    for width, block in re.findall(r'--columns:(\d+)">(.*?)</div>', body, re.S):
        cells = re.findall(r"<(?:header|figure).*?</(?:header|figure)>", block)
        texts = [_text(cell) for cell in cells]
        blocks.append([texts[at : at + int(width)] for at in range(0, len(texts), int(width))])
    return blocks


def _text(cell):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", cell)).split())
