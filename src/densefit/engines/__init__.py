"""Engines, which run training steps. All take the same steps, at different speeds.

`engine.py` is the reference, `fused/` is the default, and `torch_engine.py` runs on a GPU.
"""
