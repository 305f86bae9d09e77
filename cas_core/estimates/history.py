"""One model's figures on the assessed folders, week after week.

A folder that is assessed again loses its earlier measurements, so its figures are kept first, in
`history/KEY.json`. Those of a folder as it is now are always worked out afresh.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from pathlib import Path

import plotly.graph_objects as go
from pydantic import BaseModel, ConfigDict

from cas_core.display.text import Markup, joined, listed, markup, plotly_text, points
from cas_core.display.theme import BLUE, GREY, ORANGE, SYMBOLS, VERMILION, themed
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.metrics import Share
from cas_core.settings.base import key_of
from cas_core.study.files import DamagedFile, read_record, write_record
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

_MOST_CLASSES = 12  # with more, only those that have failed get a line
_NOTABLE_UNKNOWN = 0.05  # a smaller change in the share of unknown images is within false alarms


class Snapshot(BaseModel):
    """One model's figures on a folder, as it was at one time. NaN is a figure that it lacked."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    domain: str
    assessed: datetime
    learner: str
    accuracy: Share
    unknown_share: float
    recall: dict[str, float]
    verdicts: dict[str, str]


class _Snapshots(BaseModel):
    snapshots: list[Snapshot] = []


def history_path(study: StudyFolder, domain: str) -> Path:
    """Return the file of a domain's earlier figures."""
    return study.path / "history" / f"{key_of(domain)}.json"


def keep_history(study: StudyReader, domain: str) -> None:
    """Store every model's figures on an assessed domain, before its images change."""
    snapshots = _earlier(study, domain)
    for learner in study.learners:
        with suppress(Undefined):
            snapshots.append(_snapshot(study, learner, domain))
    distinct = {(each.learner, each.assessed): each for each in snapshots}
    write_record(history_path(study.folder, domain), _Snapshots(snapshots=list(distinct.values())))


def history_of(study: StudyReader, learner: Learner) -> list[Snapshot]:
    """Return a model's figures each time that a folder was assessed, the earliest first."""
    snapshots: dict[tuple[datetime, str], Snapshot] = {}
    for domain in study.assessed:
        earlier = [each for each in _earlier(study, domain) if each.learner == learner.id]
        with suppress(Undefined):
            earlier.append(_snapshot(study, learner, domain))
        snapshots |= {(each.assessed, domain): each for each in earlier}
    return [snapshots[key] for key in sorted(snapshots)]


def change_sentence(before: Snapshot, after: Snapshot) -> Markup:
    """Return what has changed from one assessment to the next."""
    since = markup("Since the last assessment ({})", before.domain)
    old, new = before.accuracy, after.accuracy
    if not (old.value >= 0 and new.value >= 0):
        return markup("{}, the change cannot be told without labels.", since)
    if new.high < old.low or new.low > old.high:
        verb = "fallen" if new.value < old.value else "risen"
        by = points(abs(new.value - old.value), ".0f")
        parts = [markup("{}, accuracy has <b>{} by {}</b>.", since, verb, by)]
    else:
        template = "{}, accuracy went from {:.0%} to {:.0%}, which is within the intervals."
        parts = [markup(template, since, old.value, new.value)]
    failing = [name for name, verdict in after.verdicts.items() if verdict == "fails"]
    if newly := [name for name in failing if before.verdicts.get(name) != "fails"]:
        parts.append(markup("Newly failing: {}.", listed(newly)))
    if abs(after.unknown_share - before.unknown_share) >= _NOTABLE_UNKNOWN:
        template = "[[unknown|Unknown]] images went from {:.0%} to {:.0%}."
        parts.append(markup(template, before.unknown_share, after.unknown_share))
    return joined(parts)


def history_figure(snapshots: list[Snapshot]) -> go.Figure:
    """Draw accuracy with its interval, each class's recall and the share of unknown images."""
    places = list(range(len(snapshots)))

    def line(name: str, values: list[float], **style: object) -> dict[str, object]:
        return {
            "type": "scatter",
            "mode": "lines+markers",
            "name": plotly_text(name),
            "x": places,
            "y": values,
            "hovertemplate": "%{y:.0%}<extra>%{fullData.name}</extra>",
        } | style

    traces, classes = [], list(snapshots[-1].recall)
    failed = [x for x in classes if any(each.verdicts.get(x) == "fails" for each in snapshots)]
    for name in classes if len(classes) <= _MOST_CLASSES else failed:
        recalls = [each.recall.get(name, float("nan")) for each in snapshots]
        is_named = name in failed[: len(SYMBOLS)]
        marker = {"size": 7, "symbol": SYMBOLS[failed.index(name)]} if is_named else {"size": 4}
        thin = {"color": ORANGE if name in failed else GREY, "width": 1}
        traces.append(
            line(f"Recall of {name}", recalls, line=thin, marker=marker, showlegend=is_named)
        )
    unknown = [each.unknown_share for each in snapshots]
    traces.append(line("Unknown images", unknown, line={"color": VERMILION, "dash": "dot"}))
    shares = [each.accuracy for each in snapshots]
    interval = {
        "array": [share.high - share.value for share in shares],
        "arrayminus": [share.value - share.low for share in shares],
    }
    accuracy = [share.value for share in shares]
    traces.append(line("Accuracy", accuracy, line={"color": BLUE, "width": 3}, error_y=interval))
    ticks = [f"{plotly_text(x.domain, 18)}<br>{x.assessed.astimezone():%d %b}" for x in snapshots]
    return themed(
        traces,
        showlegend=True,
        legend={"traceorder": "reversed"},
        xaxis={"tickvals": places, "ticktext": ticks, "fixedrange": True, "showgrid": False},
        yaxis={"tickformat": ".0%", "range": [-0.03, 1.03], "fixedrange": True},
    )


def _snapshot(study: StudyReader, learner: Learner, domain: str) -> Snapshot:
    report = class_report(study, learner, domain)
    classes = report.classes.set_index("class")
    return Snapshot(
        domain=domain,
        assessed=study.assessed[domain].used,
        learner=learner.id,
        accuracy=report.share,
        unknown_share=report.unknown_share,
        recall=classes["recall"].to_dict(),
        verdicts=classes["verdict"].to_dict(),
    )


def _earlier(study: StudyReader, domain: str) -> list[Snapshot]:
    with suppress(FileNotFoundError, DamagedFile):
        return read_record(history_path(study.folder, domain), _Snapshots).snapshots
    return []
