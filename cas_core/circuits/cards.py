"""Units as cards of crops and words, for the pages and the report. Each stands without images."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.circuits.crops import Crop, concept_crops, strongest, typical, unit_crops
from cas_core.circuits.explanation import (
    Explanation,
    fall_sentences,
    knock_out_sentence,
    story_sentence,
)
from cas_core.circuits.naming import leaning, reliance, shortcuts
from cas_core.display.text import Markup, listed, markup, render
from cas_core.errors import CasError
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

UNIT_CARD_STYLE = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
_SOURCE_CROPS, _CONCEPT_CROPS = 2, 3  # that fit a card, with and without a new image beside them
_LEANINGS = 3  # that fit half a page
_MOST_A_DOMAIN, _MOST_A_ROW = 3, 12  # of a sheet across the page


class UnitCard(NamedTuple):
    """What a card shows of one unit."""

    unit: str
    title: str
    is_named: bool
    remark: Markup
    is_shortcut: bool
    crops: list[Crop]
    new_crops: Sequence[Crop] = ()  # after an arrow
    change: str = ""  # lost or gained, in a story


def firing_of(found: Explanation, unit: str) -> pd.DataFrame:
    """Return the firing of one of the head's units, or of a concept of any layer."""
    head, parts = found.head, []
    for images in (head.source, head.new):
        classes = np.where(images.membership.any(axis=1), images.membership.argmax(axis=1), -1)
        part = pd.DataFrame({"domain": images.domains, "id": images.ids, "y": classes})
        if not found.concepts:
            part["activation"] = images.values[:, head.ids.index(unit)]
        parts.append(part)
    if found.concepts:  # which were measured on training images too, and named after them
        parts.append(_source_images(found.study, found.learner))
    firing = pd.concat(parts).drop_duplicates(["domain", "id"], ignore_index=True)
    if found.concepts:
        values = found.concepts.measured["values"][:, found.concepts.ids.index(unit)]
        for domain, images in firing.groupby("domain"):
            rows = found.concepts.rows_of(str(domain), images["id"].to_numpy())
            firing.loc[images.index, "activation"] = np.where(rows >= 0, values[rows], np.nan)
    return firing.dropna(subset="activation")


def _source_images(study: StudyReader, learner: Learner) -> pd.DataFrame:
    images = study.catalog(study.catalog_of(learner, None)).images
    images = images[images["domain"].isin(learner.fold.sources)]
    classes = pd.Index(learner.classes).get_indexer(images["label"])
    return images[["domain", "id"]].astype({"domain": object}).assign(y=classes)


def crops_of(found: Explanation, unit: str, sign: int, images: pd.DataFrame) -> list[Crop]:
    """Return a unit's crops of some rows of its firing."""
    if found.concepts:
        return concept_crops(found.study, found.learner, found.concepts, unit, images)
    return unit_crops(found.study, found.learner, found.head.ids.index(unit), sign, images)


def story_cards(
    found: Explanation, images: bool = True, units: NDArray[np.intp] | None = None
) -> list[UnitCard]:
    """Return a card for each of the story's units, or for some. Crops need `images`.

    A lost unit's card shows its best crops of the class in the sources, and then a typical new
    image. A gained unit's shows its best crops of anything else, and then its best new image.
    """
    cards = []
    for row in found.table(found.story if units is None else units).to_dict("records"):
        unit, sign, is_lost = row["unit"], row["sign"], row["change"] == "lost"
        firing = firing_of(found, unit)
        is_new, is_own = firing["domain"] == found.domain, firing["y"] == found.cls
        new = firing[is_new & is_own]
        after = typical(new) if is_lost else strongest(new, sign, 1)
        elsewhere = firing[~is_new & is_own] if is_lost else firing[~(is_new & is_own)]
        before = strongest(elsewhere, sign, _SOURCE_CROPS)
        crops = _crops_if_at_hand(found, unit, sign, pd.concat([before, after])) if images else []
        change = "lost" if is_lost else f"gained, for {row['speaks_for']}"
        share = "" if np.isnan(row["share"]) else f"{row['share']:.0%}"
        cards.append(
            UnitCard(
                unit=unit,
                title=found.title(unit),
                is_named=unit in found.captions,
                remark=markup("<b>{}</b> <span>{}</span>", share, change),
                is_shortcut=row["shortcut"],
                crops=crops[: len(before)],
                new_crops=crops[len(before) :],
                change=row["change"],
            )
        )
    return cards


def concept_cards(found: Explanation, numbers: Sequence[int]) -> list[UnitCard]:
    """Return a card for each of these concepts of the head, with the classes that lean on it."""
    assert found.concepts
    head, cards = found.head, []
    leans, marked = leaning(head), shortcuts(found.concepts, head)
    for number in numbers:
        unit = head.ids[number]
        classes = [found.learner.classes[each] for each in np.flatnonzero(leans[:, number])]
        remark = markup("supports {}", listed(classes, 2)) if classes else "no class leans on it"
        best = strongest(firing_of(found, unit), 1, _CONCEPT_CROPS)
        cards.append(
            UnitCard(
                unit=unit,
                title=found.title(unit),
                is_named=unit in found.captions,
                remark=Markup(remark),
                is_shortcut=marked[number],
                crops=_crops_if_at_hand(found, unit, 1, best),
            )
        )
    return cards


def leaning_cards(found: Explanation) -> list[UnitCard]:
    """Return the concepts that support the class most, each with how much of that is left."""
    head, cls = found.head, found.cls
    support, shares = head.support[cls], reliance(head)[cls]
    numbers = np.argsort(-shares)[: min(_LEANINGS, np.count_nonzero(shares))]
    kept = head.weight[cls] * (head.new.class_means[cls] - head.usual)
    remark = "<b>{:.0%}</b> of its support; {:.0%} of that is left in {}"
    return [
        card._replace(remark=markup(remark, shares[x], max(kept[x] / support[x], 0), found.domain))
        for card, x in zip(concept_cards(found, numbers.tolist()), numbers, strict=True)
    ]


def _crops_if_at_hand(found: Explanation, unit: str, sign: int, images: pd.DataFrame) -> list[Crop]:
    with suppress(CasError):
        return crops_of(found, unit, sign, images)
    return []


def cards_html(cards: Sequence[UnitCard]) -> Markup:
    """Return cards side by side, as HTML that needs `UNIT_CARD_STYLE`."""
    return render("cards/units.html", cards=cards)


def story_html(found: Explanation, images: bool = True) -> Markup:
    """Return the whole story for a reader who has no page: its sentences, cards and test."""
    return markup(
        "<p>{} {}</p>{}<p>{}</p>",
        story_sentence(found),
        fall_sentences(found),
        cards_html(story_cards(found, images)),
        knock_out_sentence(found),
    )


def crop_sheet(
    learner: Learner,
    cls: int,
    firing: pd.DataFrame,
    sign: int,
    cut: Callable[[pd.DataFrame], list[Crop]],
) -> Markup:
    """Return a unit's best crops in each domain: a row for the class, and one for all classes."""
    domains = firing.groupby("domain", sort=False)
    count = max(1, min(_MOST_A_DOMAIN, _MOST_A_ROW // len(domains)))
    crops = {
        domain: [cut(strongest(x, sign, count)) for x in (images[images["y"] == cls], images)]
        for domain, images in domains
    }
    return render("cards/crops.html", learner=learner, cls=cls, domains=crops)
