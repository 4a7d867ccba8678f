"""Writing a model's graph as one C99 file, which answers one example at a time.

`source` fills the templates, and `interface` declares what callers see. `translation` applies the
rules of `operators`, which give `tensors`, and `program` turns those into loops. `syntax` spells
users' text safely.
"""
