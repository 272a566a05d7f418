"""The features of a stream: ring buffer, window statistics, normalizers and the default set."""
