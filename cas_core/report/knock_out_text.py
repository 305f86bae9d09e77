"""What is said of a knock-out: first the classes that are studied, then the others."""

import pandas as pd

from cas_core.analysis.circuits.interventions import Toll
from cas_core.report.markup import Markup, joined, markup


def toll_sentences(toll: Toll) -> Markup:
    studied = [
        markup(
            "The [[recall]] of <b>{}</b> {}.",
            name,
            Markup(", and ").join(_course(row) for _, row in rows.iterrows()),
        )
        for name, rows in toll.studied.groupby("class", sort=False)
    ]
    others = markup("No other class falls.")
    if toll.worst_other is not None:
        others = markup(
            "Of the others, <b>{}</b> in {} falls most, from {:.0%} to {:.0%}.",
            *toll.worst_other[["class", "domain", "before", "after"]],
        )
    before, after = f"{toll.before:.1%}", f"{toll.after:.1%}"
    course = f"stays at {before}" if before == after else f"goes from {before} to {after}"
    return joined([*studied, others, markup("Accuracy {}.", course)])


def _course(row: pd.Series) -> Markup:
    if not row["change"]:
        template = "stays at {:.0%} in {} (its logit moves by {:+.2g})"
        return markup(template, *row[["before", "domain", "logit_change"]])
    verb = "falls" if row["change"] < 0 else "rises"
    return markup("{} from {:.0%} to {:.0%} in {}", verb, *row[["before", "after", "domain"]])
