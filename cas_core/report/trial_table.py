"""The back-test of the briefing's advice, fold by fold."""

import pandas as pd

from cas_core.analysis.models.trials import Hits, TrackRecord
from cas_core.report.markup import Markup
from cas_core.report.rendering import table
from cas_core.study.labels import learner_labels

_COLUMNS = {
    "[[held-out|Held out]]": "",
    "Model advised": "",
    "On known domains": ".1%",
    "On the held-out one": ".1%",
    "The best there": ".1%",
    "A blind pick": ".1%",
    "Classes predicted": "s",
    "Pairs predicted": "s",
}


def trial_table(record: TrackRecord) -> Markup:
    return table(_COLUMNS, _rows(record))


def trial_frame(record: TrackRecord) -> pd.DataFrame:
    return pd.DataFrame(_rows(record), columns=["Held out", *list(_COLUMNS)[1:]])


def _rows(record: TrackRecord) -> list[tuple[object, ...]]:
    return [
        (
            trial.fold.target,
            learner_labels(trial.fold.learners)[trial.learner.id],
            trial.validation,
            trial.accuracy,
            trial.best,
            trial.blind,
            _share(trial.classes),
            _share(trial.pairs),
        )
        for trial in record.trials
    ]


def _share(hits: Hits) -> str | None:
    return f"{hits.found} of {hits.named}" if hits.named else None
