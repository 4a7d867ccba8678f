"""A trained model: its file, its predictor, explanations of its answers, and export to ONNX."""
