"""What a user should know of an assessed folder before trusting a figure for it."""

from collections import Counter

from cas_core.store.records import CatalogRecord

_MOST_REASONS = 3


def left_out(record: CatalogRecord) -> list[str]:
    """The files that were skipped, by reason, and the folders that name no class."""
    counts = Counter(problem.reason for problem in record.problems)
    examples = {problem.reason: problem.path for problem in reversed(record.problems)}
    reasons = (
        f"{examples[reason]!r}{f' and {count - 1:,} more' * (count > 1)}: {reason}"
        for reason, count in counts.most_common(_MOST_REASONS)
    )
    # A note that starts with the domain's name is on training, and these images get none.
    notes = [note for note in record.notes if not note.startswith(f"{record.domains[0]}: ")]
    if not (total := counts.total()):
        return notes
    opening = "1 file was skipped." if total == 1 else f"{total:,} files were skipped."
    return [" ".join([opening, *reasons]), *notes]
