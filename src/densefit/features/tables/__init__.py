"""Tables: the schema, and an encoder for each kind of column."""
