"""The overview's parts."""

from pathlib import Path

from cas_core.report import cards, unit_cards

_OWN = Path(__file__).with_name("overview.css").read_text(encoding="utf-8")
STYLE = f"<style>{cards.STYLE}{unit_cards.STYLE}{_OWN}</style>"
