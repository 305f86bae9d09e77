"""Errors whose message is meant for the user."""


class CasError(Exception):
    """Something the user can put right. The message is one line that names the cause."""


class Undefined(CasError):
    """A value cannot be computed from what there is. The message is shown in its place."""
