"""Hyperparameter search and learning curves, on local threads or a Dask cluster."""
