"""The profile of the training rows, which a model keeps in place of the rows themselves.

`with_profile`, in `fitting.py`, fits all its parts. None of them reveals any one row's value.

ranges.py         The limits outside which a new cell is flagged.
horizons.py       Which columns run with time, and so are expected to pass their limits.
extrapolation.py  How prediction intervals widen beyond the limits.
histograms.py     The distribution of each column and of the predictions, to recognise drift by.
background.py     Synthetic rows, against which Shapley values are measured.
"""
