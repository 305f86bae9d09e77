"""Units as pictures and words, for the pages and the report. Each part stands without images."""

from pathlib import Path

import pandas as pd

from cas_core.analysis.circuits.explanation import Explanation
from cas_core.analysis.circuits.speaking import leanings
from cas_core.jobs.crops import Crop
from cas_core.jobs.explaining import Suspect
from cas_core.report.markup import Markup, joined, listed, markup
from cas_core.report.rendering import render
from cas_core.study.learner import Learner

STYLE = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")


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
