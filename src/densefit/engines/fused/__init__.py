"""The default engine, which runs whole training steps in Numba kernels, in float32.

Read `engine.py`, `step.py` and `blocks.py` in that order. `spans.py` explains the inner loops.
"""
