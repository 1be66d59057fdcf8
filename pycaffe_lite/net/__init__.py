"""A net: its blobs and parameters, and the stages that run its layers."""
