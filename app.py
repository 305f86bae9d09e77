"""The overview."""

from pages.parts.frame import page
from pages.parts.text import finding

with page("Overview") as chosen:
    finding("<b>{}</b> [[drift|drifts]] most.", chosen.classes[chosen.cls])
