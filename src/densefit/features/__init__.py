"""From a user's inputs to a network's inputs, in two stages that are both stored in a model.

1. A `Schema` says how to read the inputs, and turns them into `Encoded` rows. There is one for the
   whole model, which `schema_choice.fit_schema` chooses.
2. `Features` turn encoded rows into float32 values. Each network has its own, which
   a `FeatureFitter` fits to that network's training rows.
"""
