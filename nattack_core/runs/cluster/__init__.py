"""This package runs a job on Dask workers."""
