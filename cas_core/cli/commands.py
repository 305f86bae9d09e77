"""The `cas` command, as the group of all its commands."""

import click

from cas_core.cli import app, data, managing, running, sharing
from cas_core.cli.circuits import explain, matrix
from cas_core.cli.estimates import label, repair
from cas_core.cli.options import factory_option, plugin_option, workspace_option
from cas_core.cli.ranking import backtest, rank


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
    cas.add_command(factory_option(plugin_option(workspace_option(command))))
