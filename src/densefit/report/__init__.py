"""What a run achieved, in figures, words and one HTML page."""
