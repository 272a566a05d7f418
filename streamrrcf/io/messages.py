"""MQTT payloads. Each topic may have its own layout."""

from streamrrcf.io.options import MAX_MESSAGE_BYTES, InputOptions
from streamrrcf.io.payloads import decode_payload
from streamrrcf.io.records import ParsedSample, RecordParser, merge_samples


class MessageParser:
    """Converts payloads to samples. The key is the topic, unless `key_column` is set."""

    def __init__(self, options: InputOptions) -> None:
        if options.format == "csv":
            raise ValueError("--format csv does not apply to MQTT messages")
        self._options, self._record_parser = options, RecordParser(options)

    def parse(self, topic: str, payload: bytes) -> list[ParsedSample]:
        """Return the payload's samples. Raises ValueError if it has none."""
        if len(payload) > MAX_MESSAGE_BYTES:
            raise ValueError(f"the message is longer than the limit of {MAX_MESSAGE_BYTES:,} bytes")
        outcomes, errors = [], []
        for record in decode_payload(payload.decode(self._options.encoding), self._options):
            try:
                outcomes.append(self._record_parser.parse_record(record, topic))
            except ValueError as error:
                errors.append(str(error))
        if not outcomes:
            raise ValueError(errors[0] if errors else "the message is empty")
        if errors:
            message = f"topic {topic!r:.200}: skipped a record of a batch: {errors[0]}"
            self._options.log_once((topic[:200], "batch"), message)
        samples = [sample for sample, _ in outcomes]
        return merge_samples(samples) if all(is_joined for _, is_joined in outcomes) else samples
