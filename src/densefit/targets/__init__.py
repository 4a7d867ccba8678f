"""What a model predicts. No code outside this package asks which task that is."""
