"""From raw data to a `Dataset`, whose validation rows give a score that holds on new data.

Start at `prepare.py`, which takes these steps in order:

1. `reading.py` fits the schema and the task, and encodes the rows. `leaks.py` finds the columns
   that copy the target.
2. `audit.py` finds how the rows depend on each other, as a `Dependence`. It asks `copies.py`,
   `near_duplicates.py`, `groupings.py`, `clocks.py` and `row_order.py`, and `probe.py` tests
   whether a split that they propose is really harder.
3. `overlap.py` leaves out of a validation or test set the rows that training has as good as seen.
4. `splitter.py` divides the rows into `Folds`.
5. `stored_rows.py` writes the rest of a large table to disk.

`new_rows.py` does the same for an update, with the schema and the task of the trained model.
"""
