"""What a repair gains, and on what evidence."""

from cas_core.analysis.classes.repair_effect import RepairEffect
from cas_core.report.markup import Markup, counted, markup
from pages.parts.views.repair.state import RepairState


def verdict(state: RepairState, effect: RepairEffect) -> Markup:
    found, discord = effect.comparison, effect.discord
    before, after = f"{found.before.accuracy:.0%}", f"{found.after.accuracy:.0%}"
    verb = "raise" if found.after.accuracy > found.before.accuracy else "lower"
    figures = markup("from <b>{}</b> to <b>{}</b>", before, after)
    if before == after:
        verb, figures = "leave", markup("at <b>{}</b>", before)
    elif discord is None:
        figures += ", an optimistic figure"
    elif discord.may_be_chance:
        figures += ", which may be chance"
    opening = markup("The [[repair]] {}s" if state.made else "A [[repair]] would {}", verb)
    what = "accuracy" if discord else "estimated accuracy"
    return markup("{} the {} of {} on {} {}.", opening, what, state.model, state.domain, figures)


def evidence(state: RepairState, effect: RepairEffect) -> Markup:
    before, after = effect.comparison.before, effect.comparison.after
    images = counted(after.images, "image")
    if effect.discord is None:
        return markup(
            "[[estimated|Estimated]] on {}. That flatters a repair, which is fitted to the same "
            "estimate. Label a random sample to measure it.",
            images,
        )
    mended, broken = effect.discord
    return markup(
        "[[measured|Measured]] on {} that the repair {} not use: it mends {} and breaks {:,}. "
        "The 90% intervals are {:.0%} to {:.0%} before, and {:.0%} to {:.0%} after.",
        *(images, "did" if state.made else "does", counted(mended, "answer"), broken),
        *(before.low, before.high, after.low, after.high),
    )
