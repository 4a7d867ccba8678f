"""Images: their scale, their framing and their compact features."""
