"""What a net computes, as a graph of a few operations, and the passes that turn it into a plan for a device."""
