"""The requests that build the demo and the studies of PACS."""

from cas_core.spec.requests.base import Request, option

DIGITS_EXAMPLE, PACS_EXAMPLE, PACS_ADAPTERS = "digits-example", "pacs-example", "pacs-adapters"
EXAMPLES = (DIGITS_EXAMPLE, PACS_EXAMPLE)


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
    study: str = option(PACS_EXAMPLE, f"The study's name. Default: {PACS_EXAMPLE}.")


class DownloadPacsRequest(Request):
    """Download PACS, and measure three models on it that are shipped already trained."""

    verb = "download-pacs"
    arguments = ()

    data: str = option("hf://flwrlabs/pacs", "Where PACS is. Default: hf://flwrlabs/pacs.")
    study: str = option("pacs-download", "The study's name. Default: pacs-download.")
