"""What a model predicts: classes, sets of labels or numbers.

Each task has a `Task`, which encodes its labels and turns the network's outputs into predictions,
and an `Evaluation`, which scores those. Code outside this package uses those two interfaces, and
does not ask which task it has. Start reading at `target.py`.
"""
