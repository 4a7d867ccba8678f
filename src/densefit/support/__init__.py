"""What every other package uses: errors, notices, files, limits and threads."""
