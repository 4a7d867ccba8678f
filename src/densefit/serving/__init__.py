"""The HTTP server of `densefit serve`.

`server` runs the routes of `app`, which gathers waiting requests with `batching` and hands them to
`service`. That reads each row with the `RowReader` for the model's inputs, and asks the predictor.
"""
