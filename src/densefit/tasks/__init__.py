"""What a model predicts: classes, sets of labels or numbers.

Each of the three has a `Task`, which encodes its labels, gives the loss, and turns the networks'
outputs into answers. An `Evaluation` then scores those answers. Start reading at `task.py`.
"""
