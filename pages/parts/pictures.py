"""A study's images on a page, and the way to say where they are once they have moved."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import streamlit as st

from cas_core.display.text import Markup, markup, message
from cas_core.display.theme import jpeg_url
from cas_core.errors import CasError, Undefined
from cas_core.runs.locating import locate_images
from cas_core.study.pictures import thumbnails
from pages.parts.examples import numbers_only
from pages.parts.links import link_with, read_only
from pages.parts.selection import Selection
from pages.parts.widgets import note, notice, warning


class ImagesMissing(CasError):
    """The images cannot be read. The rest of a page can still be shown."""


@contextmanager
def reading_images() -> Iterator[None]:
    """Turn an unreadable file into `ImagesMissing`, which shows a read-only visitor no path."""
    try:
        yield
    except Undefined:
        raise
    except CasError as error:
        reason = "The images are not available here." if read_only() else str(error)
        raise ImagesMissing(reason) from error


def picture_row(
    chosen: Selection, domain: str, ids: Sequence[int], captions: Sequence[str] = ()
) -> Markup:
    """Return a domain's images with these ids as a row of thumbnails."""
    with reading_images():
        pictures = thumbnails(chosen.study, chosen.learner, domain, ids)
    figures = (
        markup(
            '<figure><img alt="An image from {}" src="{}">{}</figure>',
            domain,
            jpeg_url(picture),
            markup('<figcaption title="{0}">{0}</figcaption>', caption) if caption else "",
        )
        for picture, caption in zip_longest(pictures, captions)
    )
    return Markup(f'<div class="cas-pictures">{"".join(figures)}</div>')


@contextmanager
def images_or_link(chosen: Selection, page: str) -> Iterator[None]:
    """Show what needs images or, where they are missing, the reason and the way to them."""
    try:
        yield
    except (ImagesMissing, Undefined) as missing:
        if not chosen.study.can_grow:
            numbers_only(chosen, page)
        elif isinstance(missing, Undefined):
            note("{}", message(missing))
        else:
            with st.container(horizontal=True, vertical_alignment="center"):
                note("The images are not where they were.")
                if not read_only():
                    there = {"view": "Studies", "study": chosen.study.name}
                    link_with(there, "Runs", "Say where they are")


def ask_where(chosen: Selection, missing: ImagesMissing) -> None:
    """Say that the images have moved, and ask for their new folder."""
    notice("{} Scores and circuits do not need them.", message(missing))
    if read_only():
        return
    with st.form("relocate", border=False):
        typed = st.text_input("Where are the images now?", placeholder="The data set's folder")
        submitted = st.form_submit_button("Use this folder", type="primary")
    if submitted:
        try:
            locate_images(chosen.workspace, chosen.study.name, typed)
        except CasError as error:
            warning("{}", message(error))
        else:
            st.rerun()
