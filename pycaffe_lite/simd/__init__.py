"""Machine code: the CPU's vectors, the compile cache and the threads. The only package that knows LLVM."""
