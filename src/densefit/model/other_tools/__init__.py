"""Another tool's predictions, which `compare` scores beside a model's.

`reading.py` makes a table of them, `pairing.py` puts its rows in the order of the labelled data,
and `columns.py` decides what its columns mean. Where that is in doubt, the user is asked.
"""
