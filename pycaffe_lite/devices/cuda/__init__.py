"""NVIDIA GPUs. `device.CudaDevice` is the way in; all of this needs the cuda extra."""
