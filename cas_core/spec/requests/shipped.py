"""The requests that build the demo and the example."""

from cas_core.spec.requests.base import Request, option

EXAMPLE = "pacs-example"


class DemoRequest(Request):
    """Build the digits demo. It needs no download."""

    verb = "demo"
    arguments = ()

    study: str = option("demo", "The study's name. Default: demo.")
    small: bool = option(False, "One fold of four digits, built in seconds.")


class RebuildExampleRequest(Request):
    """Train the shipped example's models on a copy of PACS, which brings its images and maps."""

    verb = "rebuild-example"
    arguments = ("data",)

    data: str
    study: str = option(EXAMPLE, f"The study's name. Default: {EXAMPLE}.")
