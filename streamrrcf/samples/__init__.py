"""Conversion of samples, tables and timestamps to float64 arrays."""
