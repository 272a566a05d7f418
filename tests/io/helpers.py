import math

from streamrrcf.io.batches import concatenate_batches
from streamrrcf.io.options import InputOptions
from streamrrcf.io.stream_parser import StreamParser


def read_table(file):
    return concatenate_batches(list(file.read_batches()))


def read_values(file):
    return {name: column.tolist() for name, column in read_table(file).values.items()}


def feed_stream(content, chunk_size=2**16, **options):
    """Return the (line number, sample or error) pairs of a whole stream."""
    data = content.encode() if isinstance(content, str) else content
    parser = StreamParser(InputOptions(**options))
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    return [outcome for chunk in [*chunks, b""] for outcome in parser.feed(chunk)]


def parse_stream(content, chunk_size=2**16, **options):
    """Return the samples of a stream in which no line is rejected."""
    samples = [sample for _, sample in feed_stream(content, chunk_size, **options)]
    assert [sample for sample in samples if isinstance(sample, ValueError)] == []
    return samples


def list_file_rows(file):
    """Return (key, time, zone, non-missing values) for each row."""
    table, keys = read_table(file), list(file.keys)
    return [
        (
            keys[table.key_codes[row]],
            None if math.isnan(table.times[row]) else table.times[row],
            table.zones[row],
            {n: column[row] for n, column in table.values.items() if not math.isnan(column[row])},
        )
        for row in range(len(table.lines))
    ]


def list_sample_rows(samples):
    """Return the same form as `list_file_rows`."""
    return [
        (s.key, s.time, s.zone, {name: v for name, v in s.values.items() if v is not None})
        for s in samples
    ]
