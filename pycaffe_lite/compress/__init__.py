"""Smaller and faster models. Each method takes a `Model` and returns another, and `report` compares the two."""
