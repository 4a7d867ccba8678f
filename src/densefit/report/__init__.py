"""Reporting on a finished run: baselines, the verdict and the HTML page. Start at `outcome.py`."""
