"""The audit in words, for the Data page and `cas data check`."""

from collections.abc import Sequence

import pandas as pd

from cas_core.analysis.audit.copies import groups_across
from cas_core.analysis.audit.labels import LabelAudit
from cas_core.analysis.audit.thin import FEWEST
from cas_core.data.catalog import Catalog
from cas_core.report.markup import Markup, counted, joined, listed, markup

_HARM = {
    "domains": "in several domains, which flatters held-out accuracy",
    "splits": "in several splits, which flatters source accuracy",
    "classes": "under several labels",
    "nothing": "twice or more within one class and split",
}


def thin_sentence(thin: pd.DataFrame) -> Markup:
    rule = f"fewer than {FEWEST} images in a domain, or under a fifth of its median class"
    if thin.empty:
        return markup("No class has {}.", rule)
    names = [f"{name} in {domain} ({n:,})" for domain, name, n in thin.iloc[:, :3].to_numpy()]
    return markup("Figures are rough for {}. A thin class has {}.", listed(names), rule)


def copies_sentence(copies: pd.DataFrame, catalogs: Sequence[Catalog]) -> Markup:
    found = [
        markup("<b>{}</b> {}.", counted(groups, "image occurs", "images occur"), _HARM[kind])
        for kind, groups in groups_across(copies).items()
    ]
    if all(len(catalog.looks) for catalog in catalogs):
        return joined(found) or markup("No image occurs twice, resized or not.")
    limit = "Only equal files were compared: this study holds nothing to tell resized copies by."
    return joined([joined(found) or "No file occurs twice.", limit])


def labels_sentence(audit: LabelAudit) -> Markup:
    if not audit.checked:
        return markup("Labels are checked by a model's features, and none are measured yet.")
    checked = counted(audit.checked, "label")
    if audit.doubted.empty:
        found = markup("None of {} looks wrong.", checked)
    else:
        template = "The other images contradict <b>{:,}</b> of {}. Some are only hard images."
        found = markup(template, len(audit.doubted), checked)
    unchecked = audit.labelled - audit.checked
    memorised = "The model was fine-tuned on {}, and may have learnt wrong labels there by heart."
    return joined(
        [
            found,
            f"{unchecked:,} more are not checked." * bool(unchecked),
            markup(memorised, listed(audit.memorised)) if audit.memorised else "",
        ]
    )
