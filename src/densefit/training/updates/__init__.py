"""Training a model further: `densefit.update`, and the estimators' `partial_fit`.

Both read the new rows with the model's schema and task, and both train with `warm_start.py`.
`incremental.py` keeps every pass of `partial_fit`. An update, in runs/update.py, has more steps:

new_rows.py        Divides the new rows into folds.
selected_rows.py   Refuses rows that were chosen by their outcome.
fine_tuning.py     Trains in rounds, and chooses the round to keep.
evidence.py        Decides whether that is clearly better than the earlier model.
"""
