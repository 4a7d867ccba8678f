"""The sources for files that hold a table, or a sparse matrix in libsvm's format."""
