"""Streamlit's own command, as `cas app` starts it."""

from streamlit import net_util
from streamlit.web.cli import main

if __name__ == "__main__":
    # Streamlit asks a web service for this machine's public address whenever a request comes from
    # an unknown origin, and no option turns that off.
    net_util.get_external_ip = lambda: None
    main(prog_name="streamlit")
