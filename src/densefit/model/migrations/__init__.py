"""Bringing what earlier releases stored up to today's format.

Each function takes the decoded JSON or TOML of one format and returns that of a later one. A field
that a format lacks, and that has a default in today's record, needs no migration.
"""
