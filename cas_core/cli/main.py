"""The `cas` command. A user's mistake ends in one line on standard error, and status 2."""

import sys

import click

from cas_core.cli import app, data, managing, running, sharing
from cas_core.cli.circuits import explain, matrix
from cas_core.cli.estimates import label, repair
from cas_core.cli.options import factory_option, plugin_option, workspace_option
from cas_core.cli.output import escape_unprintable
from cas_core.cli.ranking import backtest, rank
from cas_core.errors import CasError
from cas_core.study.files import explain_error


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cas-dashboard")
@workspace_option
@plugin_option
@factory_option
@click.pass_context
def cas(context: click.Context) -> None:
    """See why image classifiers fail on a new domain, and which one to take.

    With no command, opens the dashboard.
    """
    if context.invoked_subcommand is None:
        context.invoke(app.app)


for command in (
    app.app,
    data.data,
    *running.COMMANDS,
    *managing.COMMANDS,
    *sharing.COMMANDS,
    explain,
    label,
    repair,
    rank,
    matrix,
    backtest,
):
    cas.add_command(factory_option(plugin_option(command)))


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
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
