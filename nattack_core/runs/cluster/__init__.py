"""Running a job on Dask workers."""
