"""Requests become tasks, which local or Dask workers carry out."""
