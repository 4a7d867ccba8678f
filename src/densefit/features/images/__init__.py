"""Images: their schema, their whitened features, and test-time augmentation."""
