"""The start of `cas`. A user's mistake ends in one line on standard error, and status 2.

Most of a short command's time goes to imports. So they happen in `main`, with the garbage collector
held back, and a library that only some commands need is imported by the function that uses it.
SciPy and plotly load their parts on first use, so modules name those only within functions.
"""

import atexit
import gc
import sys

import click

from cas_core.errors import CasError

# Imports make many objects and no garbage. At the usual 700, collecting is a fifth of their time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # an ending process need not look for garbage
    from cas_core.cli.commands import cas
    from cas_core.cli.output import escape_unprintable
    from cas_core.study.files import explain_error

    escape_unprintable()
    try:
        return cas(arguments, prog_name="cas", standalone_mode=False) or 0
    except click.Abort:
        print("Stopped. The same command resumes it.", file=sys.stderr)
        return 130
    except click.ClickException as mistake:
        message = mistake.format_message()
    except (CasError, OSError) as mistake:
        message = explain_error(mistake)
    print(f"Error: {message}", file=sys.stderr)
    return 2
