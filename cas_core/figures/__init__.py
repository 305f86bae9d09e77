"""Plotly and pyvis figures."""
