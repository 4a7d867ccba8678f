"""Tables: how each kind of column is read, and which features it gets."""
