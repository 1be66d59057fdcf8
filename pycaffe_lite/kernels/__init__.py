"""The CPU's kernels: numba loop nests, and the register-level micro-kernels that they call. They see only pointers."""
