"""What the dashboard is looking at, read from and written to a link's parameters."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from cas_core.circuits.drift import Drift, default_drift
from cas_core.circuits.noise import Pair
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import class_report
from cas_core.report.summary import summary_of
from cas_core.settings.measurements import MeasurementKind, Setting
from cas_core.settings.names import UNITS, Units
from cas_core.study.domains import default_domain, new_domains, own_domain
from cas_core.study.learner import Learner
from cas_core.study.pools import NO_TARGET, FoldResults, Pool, by_ratio, learner_labels, twins
from cas_core.study.reader import StudyReader
from cas_core.study.workspace import Workspace

# A link's parameters. `cls` is the class, and `other` a second class to hold it against.
# `domain` is left out: the Attention page may set it to a source, which no link carries on.
NAMES = (
    *("study", "target", "pool", "learner", "r", "first", "second", "cls", "other"),
    *Setting.model_fields,
)
# What a page shows while the class or the domains are left open. They end with the page.
_SHOWN_PAIR = ("shown_first", "shown_second")
_SHOWN_CLASS = "shown_cls"
# A unit of one model is nothing to another, nor to the circuits of its other kind of unit.
_OF_ONE_MODEL = ("unit", "pins", "off", "isolate", "why", "without", "concept")

# Asks for the sources alone in a study that has a domain named `none`. No folder has this name.
_NO_FOLDER = "/"

Params = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Selection:
    """A study, a model, a setting, and the domains and classes in view."""

    study: StudyReader
    fold: FoldResults
    pool: Pool  # a ranked one: for a repaired model, that of the model that it was made from
    learner: Learner
    setting: Setting
    units: Units  # what a link asks for. Only `in_units` puts it into `setting`
    chosen_pair: Pair | None  # None for the sources with the new domain, or with each other
    chosen_domain: str | None  # one that the fold never trained on, or `no_domain`
    chosen_class: int | None
    chosen_other: int | None
    shown_pair: Pair | None
    shown_class: int | None
    missing_ratio: int | None  # an r that was asked for, at which this model is not trained
    stale: tuple[str, ...]  # what the link named in vain, such as "the model 'x'"

    @property
    def workspace(self) -> Workspace:
        """The study's workspace."""
        return self.study.workspace

    @property
    def classes(self) -> tuple[str, ...]:
        """The model's classes."""
        return self.learner.classes

    @cached_property
    def labels(self) -> dict[str, str]:
        """A short name for the id of each model in the fold."""
        return learner_labels(self.fold.with_repairs)

    @property
    def in_units(self) -> "Selection":
        """The same selection, with a setting that gives circuits of the chosen units."""
        if self.learner.is_scored_on(self.units):
            return self
        return replace(self, setting=self.setting.replace(units=self.units))

    @cached_property
    def drift(self) -> Drift:
        """The comparison in view: the chosen pair, else the sources with the new domain."""
        if self.chosen_pair:
            return Drift(self.learner, self.setting, *self.chosen_pair)
        kinds: tuple[MeasurementKind, ...] = ("effects", "features")
        is_measured = self.domain and any(self.learner.has(x, self.domain) for x in kinds)
        return default_drift(self.learner, self.setting, self.domain if is_measured else None)

    @property
    def no_domain(self) -> str:
        """The value of the parameter `domain` that asks for the sources alone."""
        return _NO_FOLDER if NO_TARGET in new_domains(self.study) else NO_TARGET

    @property
    def domain(self) -> str | None:
        """The held-out or assessed domain in question."""
        if self.chosen_domain is None:
            return own_domain(self.study, self.fold)
        return self.chosen_domain if self.chosen_domain in self.learner.domains else None

    def worst_class(self, domain: str) -> int | None:
        """Return the class with the lowest recall of those that fail on a domain, if any does."""
        with suppress(Undefined):
            report = class_report(self.study, self.learner, domain)
            return next((each.number for each in report.weakest), None)
        return None

    @cached_property
    def cls(self) -> int:
        """The chosen class, else the one shown, else the worst, else the one that drifts most."""
        for index in (self.chosen_class, self.shown_class):
            if index is not None:
                return index
        worst = self.worst_class(self.domain) if self.domain else None
        if worst is not None:
            return worst
        try:
            return int(self.drift.order[0])
        except Undefined:
            return 0

    @property
    def other(self) -> int | None:
        """The second class, if one is chosen that is not the first."""
        differs = self.chosen_other is not None and self.chosen_other != self.cls
        return self.chosen_other if differs else None

    @cached_property
    def pair(self) -> Pair:
        """The chosen domains or, for a mean, the two that show the chosen cell best."""
        if self.chosen_pair:
            return self.chosen_pair
        pairs = self.drift.pairs
        if self.shown_pair and (self.shown_pair in pairs or self.shown_pair[::-1] in pairs):
            return self.shown_pair
        try:
            return self.drift.pair_of(self.cls, self.cls if self.other is None else self.other)
        except Undefined:
            return pairs[0] if pairs else (self.fold.sources[0], self.fold.sources[0])

    @property
    def shown_cls(self) -> dict[str, str]:
        """The parameter that keeps this class on a page, without choosing it."""
        return {_SHOWN_CLASS: self.classes[self.cls]}

    @property
    def shown(self) -> dict[str, str]:
        """The parameters that keep these two circuits on a page, without choosing them."""
        return self.shown_cls | dict(zip(_SHOWN_PAIR, self.pair, strict=True))

    @property
    def domains(self) -> list[str]:
        """The model's domains, the sources first."""
        return self.learner.sources_first

    @property
    def pairs(self) -> list[Pair]:
        """Every pair of domains, the pairs of sources first."""
        sources = self.learner.source_pairs
        return sources + [pair for pair in combinations(self.domains, 2) if pair not in sources]

    @cached_property
    def by_ratio(self) -> dict[int, Learner]:
        """This model and those that differ from it in r alone."""
        return by_ratio(self.fold, self.learner)

    @cached_property
    def params(self) -> dict[str, str]:
        """The parameters that bring this selection back, whatever the study's defaults become."""
        first, second = self.chosen_pair or (None, None)
        views = sum(self.learner.id in {x.id for x in pool.learners} for pool in self.fold.pools)
        values = {
            "study": self.study.name,
            "target": self.fold.name,
            "pool": self.pool.name if views > 1 else None,
            "learner": self.learner.id,
            "r": self.missing_ratio or self.learner.spec.ratio,
            "domain": self.chosen_domain,
            "first": first,
            "second": second,
            "cls": None if self.chosen_class is None else self.classes[self.chosen_class],
            "other": None if self.chosen_other is None else self.classes[self.chosen_other],
            **dict(self.setting),
            "units": None if self.units == "adapter" else self.units,
        }
        return {name: str(value) for name, value in values.items() if value is not None}

    def changed(self, **changes: object) -> dict[str, str]:
        """Return the parameters after `changes`, less what those make meaningless.

        None removes a parameter.
        """
        params: dict[str, object] = dict(self.params)
        fold = next((x for x in self.study.folds if x.name == changes.get("target")), self.fold)
        if changes.get("study", self.study.name) != self.study.name:
            params = {}
        elif fold is not self.fold:
            twin = next(iter(twins(fold.learners, self.learner, "fold")), None)
            params |= {"learner": twin and twin.id, "pool": None, "r": self.missing_ratio}
            params["domain"] = None if self.chosen_domain in fold.sources else self.chosen_domain
            params |= {n: None for n in ("cls", "other") if params.get(n) not in fold.classes}
            if not set(self.chosen_pair or ()) <= set(fold.learners[0].domains):
                params |= dict.fromkeys(("first", "second"))
        elif "learner" in changes:
            params["r"] = None
        return {name: str(value) for name, value in (params | changes).items() if value is not None}

    def url_after(self, url: Params, **changes: object) -> dict[str, str]:
        """Return what `changed` does, with the page's own parameters that still hold."""
        params, ended = self.changed(**changes), {*NAMES, *changes}
        if "cls" in changes:
            ended.add(_SHOWN_CLASS)
        if "first" in changes:
            ended.update(_SHOWN_PAIR)
        after = select(self.study, params)
        if (after.learner.id, after.units) != (self.learner.id, self.units):
            ended.update(_OF_ONE_MODEL)
        return params | {name: value for name, value in url.items() if name not in ended}


def select(study: StudyReader, params: Params) -> Selection:
    """Return the selection nearest to `params`. What they omit or get wrong takes a default."""
    if not study.folds:
        raise Undefined(f"The study {study.name!r} has no models yet.")
    stale: list[str] = []

    def named(name: str, what: str, options: Iterable[str]) -> str | None:
        if name in params and params[name] not in options:
            stale.append(f"the {what} “{params[name]}”")
            return None
        return params.get(name)

    target = named("target", "held-out domain", [fold.name for fold in study.folds])
    domains = {
        NO_TARGET,
        _NO_FOLDER,
        *(name for catalog in study.catalogs for name in catalog.domains),
    }
    domain = named("domain", "domain", domains)
    learners = study.fold(target).with_repairs if target else study.learners
    by_id = {learner.id: learner for learner in learners}
    learner = by_id.get(named("learner", "model", by_id) or "") or _advised(study, target, domain)
    fold = next(each for each in study.folds if learner in each.with_repairs)

    missing_ratio = None
    has_twins = learner.spec.ratio and not learner.record.repaired
    if has_twins and (ratio := named("r", "ratio", map(str, range(1, 257)))):
        twin = by_ratio(fold, learner).get(int(ratio))
        learner, missing_ratio = (twin, None) if twin else (learner, int(ratio))
    views = [(p, x) for p in fold.pools for x in p.learners if x.id == learner.original_id]
    if len(views) > 1:
        views.sort(key=lambda each: params.get("pool") != each[0].name)
    pool, view = views[0] if views else (fold.pools[0], learner)
    learner = learner if learner.record.repaired else view

    first, second = (named(name, "domain", learner.domains) for name in ("first", "second"))
    pair = (first, second) if first and second else None
    cls, other = (named(name, "class", fold.classes) for name in ("cls", "other"))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(fold.classes)}
    shown = params.get(_SHOWN_PAIR[0], ""), params.get(_SHOWN_PAIR[1], "")

    setting = study.default_setting
    for name in (x for x in Setting.model_fields if x in params and x != "units"):
        try:
            setting = setting.replace(**{name: params[name]})
        except CasError:
            stale.append(f"the {name} “{params[name]}”")
    return Selection(
        study=study,
        fold=fold,
        pool=pool,
        learner=learner,
        setting=setting,
        units="backbone" if named("units", "kind of units", UNITS) == "backbone" else "adapter",
        chosen_pair=pair,
        chosen_domain=None if domain in fold.sources else domain,
        chosen_class=numbers.get(cls),
        chosen_other=numbers.get(other),
        shown_pair=shown if set(shown) <= set(learner.domains) else None,
        shown_class=numbers.get(params.get(_SHOWN_CLASS)),
        missing_ratio=missing_ratio,
        stale=tuple(stale),
    )


def _advised(study: StudyReader, target: str | None, domain: str | None) -> Learner:
    """Return the model to take, for a link that names none. A named fold keeps to its own."""
    if domain is None:
        domain = own_domain(study, study.fold(target)) if target else default_domain(study)
    learner = summary_of(study, domain if domain in new_domains(study) else None, target).learner
    if target and learner not in study.fold(target).with_repairs:
        return summary_of(study, None, target).learner
    return learner
