"""From data and a Config to a trained model."""
