"""Reading data: from files, names and objects in memory to tables and arrays.

`sources.py` lists the sources, each of which implements the interface in `adapter.py`. Training and
evaluation get a `RawDataset` from `load_dataset`, and prediction gets chunks from `streams.py`.
`numerals.py`, `numbers.py`, `plain_dates.py` and `dates.py` parse the cells of a table for its
schema.
"""
