"""From files, names and arrays to a Dataset. Each format has one reader."""
