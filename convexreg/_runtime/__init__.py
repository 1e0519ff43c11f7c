"""Arrays, threads, memory, compilation, progress and Dask: what every layer runs on."""
