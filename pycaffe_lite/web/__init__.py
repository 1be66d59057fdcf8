"""The page of `pycaffe-lite ui`. The server only lists files and starts workers: models run in those."""
