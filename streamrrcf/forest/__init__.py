"""Tree storage, the kernels that work on it, and the two forests."""
