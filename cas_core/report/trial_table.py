"""The back-test of the briefing's advice, fold by fold."""

import pandas as pd

from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.trials import Hits
from cas_core.report.markup import Markup
from cas_core.report.rendering import table

_COLUMNS = {
    "[[held-out|Held out]]": "",
    "Model advised": "",
    "On known domains": ".1%",
    "On the held-out one": ".1%",
    "The best there": ".1%",
    "A blind pick": ".1%",
    "Classes foretold": "s",
    "Pairs foretold": "s",
}


def trial_table(briefing: Briefing) -> Markup:
    return table(_COLUMNS, _rows(briefing))


def trial_frame(briefing: Briefing) -> pd.DataFrame:
    return pd.DataFrame(_rows(briefing), columns=["Held out", *list(_COLUMNS)[1:]])


def _rows(briefing: Briefing) -> list[tuple[object, ...]]:
    return [
        (
            trial.fold.target,
            briefing.labels[trial.learner.id],
            trial.validation,
            trial.accuracy,
            trial.best,
            trial.blind,
            _share(trial.classes),
            _share(trial.pairs),
        )
        for trial in briefing.trials
    ]


def _share(hits: Hits) -> str | None:
    return f"{hits.found} of {hits.named}" if hits.named else None
