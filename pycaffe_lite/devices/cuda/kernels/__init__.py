"""Code that runs on the GPU, compiled by numba-cuda.

Each kernel is made by a function whose few arguments choose a variant. Sizes, strides and constants arrive at run
time, so a new net or batch size seldom compiles anything.
"""
