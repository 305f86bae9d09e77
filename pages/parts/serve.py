"""Starts Streamlit with the user's code loaded, as `cas app` does.

Usage: `serve.py [PLUGIN…] [--factory=…] run app.py [Streamlit's flags…]`.
"""

import sys

from streamlit import net_util
from streamlit.web.cli import main

from cas_core.settings.plugins import admit_factory, load_plugin, read_source

if __name__ == "__main__":
    # Streamlit looks up this machine's addresses, the public one from a web service, whenever a
    # request comes from an unknown origin. No option turns that off.
    for lookup in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, lookup, lambda: None)
    start = sys.argv.index("run")
    for typed in sys.argv[1:start]:
        if typed.startswith("--factory="):
            admit_factory(typed.partition("=")[2])
        else:
            load_plugin(read_source(typed))
    main(sys.argv[start:], prog_name="streamlit")
