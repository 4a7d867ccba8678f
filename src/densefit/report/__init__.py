"""All that is said and shown about a model's results, in the terminal and on HTML pages.

`outcome.py` gathers what is known about a finished run, and is the place to start. From it,
`verdict.py` judges the model, with the help of `baselines.py`, and `page.py` writes the report.
`summary.py` presents one evaluation. The metrics themselves are in `tasks/metrics.py`.
"""
