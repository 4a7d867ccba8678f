"""A trained model: prediction, its file, and export."""
