"""From a prepared dataset to a trained model. runs/train.py calls these steps in order.

splits/           Encodes the rows, and divides them into folds.
recipes/          Chooses the specs.
ensemble.py       Decides which networks to train, and asks the `Trainer` for them.
trainer.py        Hands them to threads or a cluster. A `Supervisor` reports and checkpoints.
member.py         Trains one network. A driver, usually `Loop`, takes the steps, and a `Monitor`
                  evaluates them.
selection.py      Weighs the specs.
validation.py     Gathers the validation outputs into an `OutOfFold`, and calibrates on them.
final_model.py    Puts the model together, and keeps its file within `max_size`.
profile/          Summarises the training rows, for flags, drift and Shapley values.
updates/          Trains a finished model further, on new rows.
"""
