"""Writing a model's graph as one C99 file, which answers one example at a time.

`source` fills the templates, and `interface` declares what callers see. `operators` translates each
node into `tensors`, which `program` turns into loops. `syntax` spells users' text safely.
"""
