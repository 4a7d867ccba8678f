"""From raw data to a `Dataset`, whose validation rows give a score that holds on new data.

Start at `prepare.py`, which takes these steps in order:

1. `training_rows.py` fits the schema and the task, and encodes the rows into a `Reading`.
   `leaks.py` finds the columns that copy the target.
2. `audit.py` finds how the rows depend on each other, as a `Dependence`. It asks `copies.py`,
   `near_duplicates.py`, `groupings.py`, `clocks.py` and `row_order.py`, and `probe.py` tests
   whether a split that they propose is really harder.
3. `given_sets.py` reads the user's validation and test sets, if they gave any.
4. `splitter.py` divides the rows into `Folds`.
5. `stored_rows.py` writes the rest of a large table to disk.
"""
