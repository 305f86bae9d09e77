"""What the Attention page finds, in sentences."""

from collections.abc import Sequence

import pandas as pd

from cas_core.analysis.attention.cirl import twins_of
from cas_core.analysis.attention.map_columns import Column
from cas_core.analysis.attention.map_findings import agreed_pictures, shared_attention, unit_effect
from cas_core.analysis.attention.map_sheet import Sheet
from cas_core.report.markup import Markup, counted, listed, markup
from pages.parts.views.attention.state import MapState


def maps_finding(state: MapState, sheet: Sheet) -> Markup:
    if state.unit:
        return _unit_finding(state, sheet)
    numbers = _compared(state, sheet)
    compared = [sheet.columns[number] for number in numbers]
    if state.uploads:
        opening, who = _upload_names(sheet), None
    elif all(x.learner.id in gallery.recall for x in compared for gallery in state.galleries):
        opening, who = _recall(state, compared), "they"
    else:
        opening, who = _description(state), None
    # Maps of a cropped and of a whole image do not cover the same places.
    if len(compared) < 2 or len({x.learner.spec.recipe.preprocessing.crop for x in compared}) > 1:
        return opening
    who = who or listed(column.title for column in compared)
    return markup(
        "{} On {}, {} share <b>{:.0%}</b> of their {}[[overlap|attention]].",
        opening,
        these(len(sheet.pictures)),
        who,
        shared_attention(sheet, *numbers),
        "circuits' " if compared[0].circuit else "",
    )


def faithfulness_finding(rows: pd.DataFrame, pictures: int) -> Markup:
    """`rows` are those of `faithfulness`."""
    faithful, rest = (rows["maps"][rows["faithful"] == each].tolist() for each in (True, False))
    images = these(pictures)
    if not faithful:
        return markup(
            "On {}, no map is clearly [[faithful]]: deleting what it marks is not shown to cost "
            "more than deleting at random.",
            images,
        )
    return markup(
        "On {}, the maps of {} are [[faithful]]: deleting what they mark costs more than deleting "
        "at random.{}",
        images,
        listed(faithful),
        markup(" For {}, that is not shown.", listed(rest)) if rest else "",
    )


def these(count: int) -> str:
    return "this image" if count == 1 else f"these {count} images"


def _compared(state: MapState, sheet: Sheet) -> list[int]:
    """The columns to speak of: CIRL and its twin, or else the best ranked and the worst."""
    ids = [column.learner.id for column in sheet.columns]
    twins = [x.id for x in twins_of(state.chosen.fold, state.chosen.learner) if x and x.id in ids]
    return [ids.index(key) for key in twins] if len(twins) == 2 else sorted({0, len(ids) - 1})


def _recall(state: MapState, compared: Sequence[Column]) -> Markup:
    shown, *beside = state.galleries
    (title, ours), *others = [
        (x.title, [f"{each.recall[x.learner.id]:.0%}" for each in state.galleries])
        for x in compared
    ]
    first = markup(
        "<b>{}</b> recognises {} of the {} of <b>{}</b> in {}{}",
        *(title, ours[0], counted(len(shown), "image"), state.class_name, shown.domain),
        f" and {ours[1]} in {beside[0].domain}" if beside else "",
    )
    rest = (markup("; <b>{}</b>, {}", name, " and ".join(theirs)) for name, theirs in others)
    return Markup(f"{first}{''.join(rest)}.")


def _description(state: MapState) -> Markup:
    template = "These are images of <b>{}</b> in {}."
    if not all(gallery.labelled for gallery in state.galleries):
        template = "These are images of <b>{}</b> in {} or, without a label, taken for it."
    return markup(template, state.class_name, " and ".join(state.domains))


def _upload_names(sheet: Sheet) -> Markup:
    named, count = sheet.predicted, len(sheet.pictures)
    if count == 1:
        names = dict.fromkeys(each[0] for each in named)
        return markup("Your image is taken for {}.", listed(names))
    if len(sheet.columns) == 1:
        return markup("Your images are taken for {}.", listed(dict.fromkeys(named[0])))
    return markup("The models agree on {} of your {} images.", agreed_pictures(sheet), count)


def _unit_finding(state: MapState, sheet: Sheet) -> Markup:
    effect, name, count = unit_effect(sheet), sheet.columns[-1].title, len(sheet.pictures)
    cls = "the predicted class" if state.predicted else markup("<b>{}</b>", state.class_name)
    if not effect.images:
        return markup("The [[unit]] <b>{}</b> does nothing for {} on {}.", name, cls, these(count))
    form = "{1:+.2g} in {0}" if len(effect.by_domain) > 1 else "{1:+.2g}"
    return markup(
        "The [[unit]] <b>{}</b> {} {} on {} of {}. Its mean [[effect]] is {}.",
        name,
        "supports" if effect.helps else "works against",
        cls,
        effect.images,
        counted(count, "image"),
        " and ".join(form.format(*each) for each in effect.by_domain.items()),
    )
