"""From image files and databases to batches of arrays."""
