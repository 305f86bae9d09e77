"""Work in progress, and offers to start what is missing."""

from cas_core.store.workspace import Workspace
from cas_core.study.reader import StudyReader
from cas_core.study.selection import Selection
from pages.parts.text import finding, notice


def welcome(workspace: Workspace, page_name: str) -> None:
    finding("There is no study here yet.")


def follow(study: StudyReader) -> None:
    """Show the study's runs, and redraw the page as their results arrive."""


def offer_ratio(chosen: Selection) -> None:
    notice("This learner has not been trained at [[r]] = {}.", chosen.missing_ratio)


def offer_more(chosen: Selection) -> None:
    """Offer the run that would measure the chosen K."""
