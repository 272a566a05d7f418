"""Models of what a channel is expected to read. Each owns its record, and knows no other."""
