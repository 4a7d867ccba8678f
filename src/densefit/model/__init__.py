"""A trained model: prediction, Shapley values, drift, comparison, its file and its exports.

model.py           `Model`, which users hold. loading.py opens one, and model_file.py is its format.
predictor.py       The steps from inputs to answers. predict_files.py takes whole files through
                   them, and writers.py writes the answers.
ensemble.py        Averages the outputs of the members (member.py). stacks.py runs many at once.
training_range.py  Flags the rows that lie outside the training data, and widens their intervals.
drift.py           Compares new rows with the model's histograms (histograms.py).
shapley.py         Each column's effect on an answer. swaps.py makes that quick for many columns.
export/            ONNX and C.
settings/          Declares the settings.
migrations/        Upgrades the files of earlier formats.
"""
