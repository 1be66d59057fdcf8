"""Stated limits on input. Each is far above real use, and is checked before the memory is taken."""

MAX_BLOB_ELEMENTS = 2**31 - 1
MAX_BLOB_AXES = 32
