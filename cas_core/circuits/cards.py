"""An explanation with its units' captions and crops.

Units as pictures and words, for the pages and the report. Each part stands without images.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cas_core.circuits.crops import Crop, crops, described
from cas_core.circuits.explanation import Explanation
from cas_core.circuits.units import firing, leanings, strongest, typical
from cas_core.display.text import Markup, joined, listed, markup, render
from cas_core.errors import CasError
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

_SOURCE_CROPS = 2


UNIT_CARD_STYLE = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")


class Suspect(NamedTuple):
    """A unit of an explanation, as its card shows it."""

    row: dict[str, Any]  # of `Explanation.units`
    caption: str
    automatic: bool
    before: list[Crop]  # its best in the sources, on the class that it supports
    after: list[Crop]  # on the class in the new domain: a lost unit's median, a gained one's best


def record_of(study: StudyReader, found: Explanation) -> dict[str, Any]:
    learner, units = found.learner, found.units
    words = [described(study, learner, x["unit"], x["sign"]) for x in units.to_dict("records")]
    return {
        "learner": learner.id,
        "class": found.name,
        "domain": found.domain,
        "basis": "estimated" if found.estimated else "measured",
        "verdict": found.verdict,
        "rival": learner.classes[found.rival],
        "source_recall": found.source_recall,
        "recall": float(found.before["recall"]),
        "restored_recall": float(found.after["recall"]),
        "random_recall": float(found.after["random_recall"]),
        "false_positive_rate": float(found.after["false_positive_rate"]),
        "false_positive_rate_before": float(found.before["false_positive_rate"]),
        "restored_units": found.count,
        "all_units": found.width,
        "units": units.drop(columns="sign").assign(
            caption=[text for text, _ in words], automatic=[flag for _, flag in words]
        ),
        "curve": found.curve.reset_index(),
    }


def suspects(
    study: StudyReader, found: Explanation, units: pd.DataFrame, images: bool
) -> list[Suspect]:
    """For some rows of its `units`. Without `images`, or where they are not at hand, no crops."""
    learner, wanted = found.learner, []
    rows: list[Any] = units.to_dict("records")
    for row in rows:
        unit, sign = row["unit"], row["sign"]
        seen = firing(study, learner, unit)
        known = seen["domain"].isin(learner.fold.sources)
        before = seen[known & (seen["y"] == learner.classes.index(row["speaks_for"]))]
        after = seen[(seen["domain"] == found.domain) & (seen["y"] == found.cls)]
        wanted += [
            (unit, sign, strongest(before, sign, _SOURCE_CROPS)),
            (unit, sign, typical(after) if row["change"] == "lost" else strongest(after, sign, 1)),
        ]
    cut: list[list[Crop]] = [[] for _ in wanted]
    with suppress(CasError):
        cut = crops(study, learner, wanted) if images else cut
    return [
        Suspect(row, *described(study, learner, row["unit"], row["sign"]), before, after)
        for row, before, after in zip(rows, cut[::2], cut[1::2], strict=True)
    ]


def suspect_card(found: Explanation, suspect: Suspect) -> Markup:
    return render("cards/suspect.html", found=found, suspect=suspect, unit=suspect.row)


def crop_sheet(
    learner: Learner, cls: int, domains: dict[str, tuple[list[Crop], list[Crop]]]
) -> Markup:
    """The domains side by side: a row for the class, and one for all classes."""
    return render("cards/crops.html", learner=learner, cls=cls, domains=domains)


def effect_in_words(learner: Learner, effects: pd.DataFrame) -> Markup:
    raises, lowers = leanings(learner, effects)
    parts = [
        markup("{} {}", word, listed(names, 3))
        for word, names in (("supports", raises), ("works against", lowers))
        if names
    ]
    if not parts:
        return markup("In the sources it has no [[effect]] on any class.")
    return joined(["In the sources it", Markup(", and ").join(parts) + "."])
