"""Streamlit's own command, as `cas app` starts it."""

from streamlit import net_util
from streamlit.web.cli import main

if __name__ == "__main__":
    # Streamlit looks up this machine's addresses, the public one from a web service, whenever a
    # request comes from an unknown origin. No option turns that off.
    for lookup in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, lookup, lambda: None)
    main(prog_name="streamlit")
