"""What a model predicts: classes, sets of labels or numbers.

Each of the three has a `Task`, which encodes its labels, gives the loss, and turns the networks'
outputs into answers. An `Evaluation` then scores those answers. Start reading at `task.py`.

    Choosing the task    choice.py, with codes_or_quantity.py
    Classes and labels   classifier.py, classes.py and label_sets.py, which read with labels.py
    Their thresholds     decisions.py finds one, and thresholds.py gives it to a task
    Numbers              numbers.py, with numeric_labels.py and prediction_intervals.py
    Scores               scored_rows.py has the predictions, and evaluation.py applies metrics.py
    Their statistics     ranking.py, uncertainty.py and weighting.py
"""
