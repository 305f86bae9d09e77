"""The briefing's three cards: claims in plain words, each with the view behind it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

import numpy as np

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.rates import confusion_in
from cas_core.analysis.classes.risks import confused_pairs
from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.trials import Hits, Trial
from cas_core.errors import Undefined
from cas_core.report.markup import Markup, joined, markup, message
from cas_core.spec.measure import Setting
from cas_core.store.files import DamagedFile
from cas_core.study.learner import Learner

_NOTHING_CHOSEN = dict.fromkeys(("first", "second", "cls", "other"))


class View(NamedTuple):
    page: str
    params: dict[str, str | None]


class Claim(NamedTuple):
    subject: str  # users' text
    text: Markup
    view: View


class Card(NamedTuple):
    title: str
    opening: Markup
    claims: Sequence[Claim] = ()


def view_of(briefing: Briefing, page: str, learner: Learner | None = None, **params: str) -> View:
    """A page on the briefing's learner, or on another one."""
    learner = learner or briefing.learner
    fold = next(fold for fold in briefing.study.folds if learner in fold.learners)
    return View(page, _NOTHING_CHOSEN | {"target": fold.name, "learner": learner.id} | params)


def classes_card(briefing: Briefing, setting: Setting) -> Card:
    title, learner = "Classes at risk", briefing.learner
    try:
        counts, at_risk = confusion_in(learner, *learner.fold.sources), briefing.at_risk
    except (Undefined, DamagedFile) as missing:
        return Card(title, message(missing))
    if not at_risk:
        return Card(title, markup("None stands out: it names every validation image correctly."))
    drift, claims = Drift(learner, setting), []
    for index in at_risk:
        name, right, images = learner.classes[index], counts[index, index], counts[index].sum()
        recall = markup("<b>{:.0%}</b> of {:,} named correctly.", right / (images or 1), images)
        text = joined([recall if images else "", _beside(_drift_words, drift, index)])
        claims.append(Claim(name, text, view_of(briefing, "Drift", cls=name)))
    return Card(title, markup("By [[recall]] on the validation images."), claims)


def pairs_card(briefing: Briefing, setting: Setting) -> Card:
    title, learner = "Easily confused", briefing.learner
    try:
        pairs = confused_pairs(learner)
    except (Undefined, DamagedFile) as missing:
        return Card(title, message(missing))
    if not pairs:
        return Card(title, markup("It confuses no two classes on the validation images."))
    drift, claims = Drift(learner, setting), []
    for first, second, mistakes, images in pairs:
        name, other = learner.classes[first], learner.classes[second]
        mixed = markup("<b>{:,}</b> of {:,} images mixed up.", mistakes, images)
        text = joined([mixed, _beside(_entanglement_words, drift, first, second)])
        view = view_of(briefing, "Drift", cls=name, other=other, view="Pairs")
        claims.append(Claim(f"{name} and {other}", text, view))
    return Card(title, markup("By its real mistakes on the validation images."), claims)


def trust_card(briefing: Briefing, setting: Setting) -> Card:
    title, trials = "How sure is this?", briefing.trials
    if not trials:
        return Card(title, markup("Not known: no [[held-out]] domain has results to check it on."))
    tested = briefing.evidence[0].learners[0]
    scores, classes = (view_of(briefing, "Evidence", tested, view=v) for v in ("Scores", "Classes"))
    claims = [
        Claim("The model", _regret_words(trials), scores),
        Claim("The classes", _hit_words([trial.classes for trial in trials]), classes),
        Claim("The pairs", _hit_words([trial.pairs for trial in trials]), classes),
    ]
    opening = "The same advice, checked on {} [[held-out]] domain{}."
    return Card(title, markup(opening, len(trials), "s" * (len(trials) > 1)), claims)


CARDS = (classes_card, pairs_card, trust_card)


def _beside(words: Callable[..., Markup], drift: Drift, *classes: int) -> str:
    """What circuits add to a claim, if they can be compared."""
    with suppress(Undefined, DamagedFile):
        if not drift.is_empty and not np.isnan(drift.matrix[classes[0], classes[-1]]):
            return words(drift, *classes)
    return ""


def _drift_words(drift: Drift, index: int) -> Markup:
    if drift.found.drifting[index]:
        return markup("It [[drift|drifts]] by {:.0%}.", drift.drift[index])
    if np.isnan(drift.floor.noise[index]):
        return markup("Its [[drift]] of {:.0%} is untested.", drift.drift[index])
    return markup("It [[drift|drifts]] by {:.0%}, perhaps by chance.", drift.drift[index])


def _entanglement_words(drift: Drift, first: int, second: int) -> Markup:
    cells = (first, second), (second, first)
    if any(drift.found.entangled[cell] for cell in cells):
        return markup("Also [[entangled]].")
    if np.isnan(drift.found.pair_noise[first, second]):
        return markup("[[entangled|Entanglement]] untested.")
    return markup("Not [[entangled]].")


def _regret_words(trials: Sequence[Trial]) -> Markup:
    contested = [trial for trial in trials if trial.learners > 1]
    if not contested:
        return markup("There was no other to choose.")
    regret = round(100 * fmean(trial.regret for trial in contested), 1)
    blind = round(100 * fmean(trial.best - trial.blind for trial in contested), 1)
    if not any(trial.regret for trial in contested):
        return markup("<b>No other did better;</b> a blind pick lost {:.1f} points.", blind)
    doubt = "No better than a blind pick" if regret >= blind else ""
    figure = _stressed(doubt, f"{regret:.1f} points")
    return markup("{} behind the best; a blind pick lost {:.1f}.", figure, blind)


def _hit_words(each_fold: Sequence[Hits]) -> Markup:
    found, named, by_chance = map(sum, zip(*each_fold, strict=True))
    if not named:
        return markup("None was named, so there is nothing to check.")
    # Chance alone varies by about the root of its count.
    lead = found - round(by_chance, 1)
    doubt = f"{'Hardly' if lead > 0 else 'No'} better than chance" if lead <= by_chance**0.5 else ""
    figure = _stressed(doubt, f"{found} of {named}")
    return markup("{} were among the worst; chance gives {:.1f}.", figure, by_chance)


def _stressed(doubt: str, figure: str) -> Markup:
    """Bad news comes first, and takes the bold from the figure."""
    return markup("<b>{}:</b> {}", doubt, figure) if doubt else markup("<b>{}</b>", figure)
