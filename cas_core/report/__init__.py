"""The briefing and its HTML."""
