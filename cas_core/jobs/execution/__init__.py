"""Carries tasks out: workers, Dask, progress and estimates."""
