"""What all stages share: results, exchanged records, times, intervals and validation."""
