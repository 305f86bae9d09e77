"""What the Attention page finds, in sentences."""

from collections.abc import Sequence

from cas_core.scores.attention import Deletion, gap
from cas_core.study.cirl import twins_of
from cas_core.study.map_columns import Column
from cas_core.study.map_sheet import Sheet
from pages.parts.attention_state import MapState
from pages.parts.text import Markup, counted, listed, markup


def maps_finding(state: MapState, sheet: Sheet) -> Markup:
    if state.unit:
        return _unit_finding(state, sheet)
    compared = _compared(state, sheet)
    opening = _upload_names(sheet) if state.uploads else _recall(state, sheet, compared)
    if len(compared) < 2:
        return opening
    first, second = (sheet.columns[number] for number in compared)
    if len({x.learner.spec.recipe.preprocessing.crop for x in (first, second)}) > 1:
        return opening
    return markup(
        "{} On {}, {} share <b>{:.0%}</b> of their [[overlap|attention]].",
        opening,
        these(len(sheet.pictures)),
        markup("{} and {}", first.heading.title, second.heading.title)
        if state.uploads or not state.galleries[-1].recall
        else ("their circuits" if first.circuit else "they"),
        sheet.overlaps(*compared).mean(),
    )


def faithfulness_finding(columns: Sequence[Column], curves: Sequence[Deletion]) -> Markup:
    gaps = [gap(each.areas[1] - each.areas[0]) for each in curves]
    titles = [column.heading.title for column in columns]
    faithful = [
        title for title, each in zip(titles, gaps, strict=True) if each.clear and each.mean > 0
    ]
    images = these(len(curves[0].by_map))
    if not faithful:
        return markup(
            "On {}, no map is clearly [[faithful]]: deleting what it marks is not shown to cost "
            "more than deleting at random.",
            images,
        )
    rest = [title for title in titles if title not in faithful]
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


def _recall(state: MapState, sheet: Sheet, compared: list[int]) -> Markup:
    gallery = state.galleries[-1]
    first, *others = (sheet.columns[number] for number in compared)
    if not all(column.learner.id in gallery.recall for column in (first, *others)):
        template = "These are images of <b>{}</b> in {}."
        if not gallery.labelled:
            template = "These images were taken for <b>{}</b> in {}, which has no labels."
        return markup(template, state.class_name, gallery.domain)
    return markup(
        "<b>{}</b> recognises {:.0%} of the {} of <b>{}</b> in {}{}.",
        first.heading.title,
        gallery.recall[first.learner.id],
        counted(len(gallery), "image"),
        state.class_name,
        gallery.domain,
        markup(
            ", and <b>{}</b> {:.0%}", others[0].heading.title, gallery.recall[others[0].learner.id]
        )
        if others
        else "",
    )


def _upload_names(sheet: Sheet) -> Markup:
    classes = sheet.columns[0].learner.classes
    named = [[classes[cell.probabilities.argmax()] for cell in cells] for cells in sheet.cells]
    if len(sheet.pictures) == 1:
        names = dict.fromkeys(each[0] for each in named)
        return markup("Your image is taken for {}.", listed(names))
    agreed = sum(len(set(names)) == 1 for names in zip(*named, strict=True))
    if len(sheet.columns) == 1:
        return markup("Your images are taken for {}.", listed(dict.fromkeys(named[0])))
    return markup("The learners agree on {} of your {} images.", agreed, len(sheet.pictures))


def _unit_finding(state: MapState, sheet: Sheet) -> Markup:
    effects, name = sheet.effects(-1), sheet.columns[-1].heading.title
    cls = "the predicted class" if state.predicted else markup("<b>{}</b>", state.class_name)
    if not effects.any():
        return markup(
            "The [[unit]] <b>{}</b> does nothing for {} on {}.", name, cls, these(len(effects))
        )
    helps = effects.mean() > 0
    domains = [picture.domain for picture in sheet.pictures]
    means = (
        markup(
            "{:+.2g}{}",
            effects[[d == domain for d in domains]].mean(),
            f" in {domain}" * (len(state.domains) > 1 and not state.uploads),
        )
        for domain in dict.fromkeys(domains)
    )
    return markup(
        "The [[unit]] <b>{}</b> {} {} on {} of {}. Its mean [[effect]] is {}.",
        name,
        "speaks for" if helps else "works against",
        cls,
        (effects > 0 if helps else effects < 0).sum(),
        counted(len(effects), "image"),
        Markup(" and ".join(means)),
    )
