"""Features of the latest window alone, `"stats"` and `"raw"`, and their normalizer."""
