"""What a detector has learned, as plain data and as a file."""
