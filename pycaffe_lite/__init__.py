"""Caffe, rebuilt in Python on numba."""
