"""The HTTP server of `densefit serve`.

`server` runs the routes of `app`, on the connections of `connection`. Small requests are gathered
by `batching`, and the others wait in `lanes`. Both hand them to `service`, which reads each row
with the `RowReader` for the model's inputs, and asks the predictor.
"""
