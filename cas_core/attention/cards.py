"""Images as cards in HTML, with their answers, their doubt and perhaps their attention map."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from markupsafe import Markup

from cas_core.attention.grid import OPACITY, picture_url
from cas_core.data.shifts import Pixels
from cas_core.settings.tasks import Values

IMAGE_CARD_STYLE = Path(__file__).with_name("image_cards.css").read_text(encoding="utf-8")

_IMAGE = Markup('<img src="{}" alt="{}" tabindex="0">')
_CARD = Markup(
    '<figure title="{hint}"><div>{images}</div><figcaption><p class="answer">{true}'
    '<span><small>→</small><b class="{mood}">{predicted}</b></span></p>'
    '{remark}<p class="doubt">doubt<i style="--doubt:{doubt:.0%}"></i>'
    "{doubt:.0%}</p></figcaption></figure>"
)
_CHANGE = Markup(
    '<figure title="{before} → {after}"><div>{image}</div><figcaption><p><s>{before}</s></p>'
    '<p><b class="{mood}">{sign}{after}</b></p></figcaption></figure>'
)


class Card(NamedTuple):
    """One image with what is known of it."""

    pixels: Pixels
    path: str
    label: str | None
    likely: str | None  # the estimate's class, where there is no label
    predicted: str
    doubt: float
    other_model: str = ""  # its answer
    heat: Values | None = None


def cards_html(cards: Sequence[Card], with_maps: bool) -> Markup:
    """Return cards as HTML, which needs `IMAGE_CARD_STYLE`. `with_maps` keeps room for maps."""
    grid = Markup('<div class="cas-cards{}">{}</div>')
    return grid.format(" mapped" if with_maps else "", Markup().join(map(_card, cards)))


def _card(card: Card) -> Markup:
    true = card.label or card.likely
    said = f"Labelled {true}. " if card.label else f"Likely {true}. " if true else ""
    remark = card.other_model and f"other: {card.other_model}"
    hint = f"{card.path}\n{said}Predicted {card.predicted}. {remark}".strip()
    images = _IMAGE.format(picture_url(card.pixels), card.path)
    if card.heat is not None:
        heat = picture_url(card.pixels, card.heat / (abs(card.heat).max() or 1), OPACITY)
        images += _IMAGE.format(heat, f"Attention for {card.predicted}")
    return _CARD.format(
        hint=hint,
        images=images,
        true=Markup("<span>{}{}</span>").format(true, "" if card.label else "?") if true else "",
        mood="wrong" if true not in (None, card.predicted) else "",
        predicted=card.predicted,
        remark=Markup("<p><span>{}</span></p>").format(remark) if remark else "",
        doubt=card.doubt,
    )


def changes_html(pixels: Pixels, changed: pd.DataFrame) -> Markup:
    """Return images over their answers before and after a repair. Needs `IMAGE_CARD_STYLE`."""
    cards = (
        _CHANGE.format(
            image=_IMAGE.format(picture_url(each), f"Now predicted {row.after}"),
            before=row.before,
            after=row.after,
            mood="right" if row.mended else "wrong" if row.broken else "",
            sign="✓ " if row.mended else "× " if row.wrong else "",
        )
        for each, row in zip(pixels, changed.itertuples(), strict=True)
    )
    return Markup('<div class="cas-cards few">{}</div>').format(Markup().join(cards))


def asked_html(pixels: Pixels, name: str) -> Markup:
    """Return images to label, the first large and the next beside it. Needs `IMAGE_CARD_STYLE`."""
    first, *others = map(picture_url, pixels)
    waiting = Markup().join(Markup('<img src="{}" alt="">').format(each) for each in others)
    return Markup('<div class="cas-asked"><img src="{}" alt="{}"><div>{}</div></div>').format(
        first, name, Markup("<small>Next</small>") + waiting if others else ""
    )
