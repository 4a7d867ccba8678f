"""Readers of tables. Each gives typed columns, whole or a chunk at a time."""
