"""Errors whose message is meant for the user."""


class CasError(Exception):
    """Something the user can put right. The message is one line that names the cause."""


class Undefined(CasError):
    """A value cannot be computed from what there is. The message is shown in its place."""


def is_out_of_memory(error: BaseException) -> bool:
    """In torch, only CUDA raises OutOfMemoryError; MPS and the CPU say so in the message."""
    signs = ("out of memory", "can't allocate memory")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
