"""Stated limits on input. Each is far above real use, and is checked before the memory is taken."""

MAX_BLOB_ELEMENTS = 2**31 - 1
MAX_BLOB_AXES = 32
MAX_TIME_STEPS = 10_000  # of a recurrent layer in one pass, since each is unrolled
MAX_STRIDE_AREA = 128 * 128  # of a deconvolution or a gradient, which is one convolution for each offset
MAX_BINARY_BASES = 16  # of the weights, or of the activations, of an ABC layer
MIN_INTEGER_BITS, MAX_INTEGER_BITS = 2, 16

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf cannot parse more: weights, solver states and means
MAX_PROTOTXT_BYTES = 16 * 2**20
MAX_HDF5_EXPANSION = 1000  # bytes of weights for each byte of a compressed file

MAX_IMAGE_PIXELS = 2**28  # 16,384 pixels square
MAX_IMAGE_BYTES = 2**30
MAX_LIST_BYTES = 4 * 2**30
