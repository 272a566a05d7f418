"""The role that a column's name implies, for files, messages, data frames and Spark."""

import re


def _compile_name_pattern(pattern: str) -> re.Pattern[str]:
    """In `pattern`, `~` stands for an optional word separator."""
    return re.compile(rf"[#@_\s]*(?:{pattern.replace('~', '[ _/-]?')})\s*", re.IGNORECASE)


TIME_NAME = _compile_name_pattern(
    r"(?:(?:unix|epoch|utc|local|event|sample|elapsed|source|server|device)~)?"
    r"(?:t(?:ime)?~stamp|date~time|time~string|date|time|ts|epoch|datum|(?:uhr)?zeit|zeitstempel|x_value)"
    r"(?:~(?:s|sec|secs|seconds|ms|us|ns|utc|local|unix|epoch)| ?[(\[].*[)\]]|, .*)?"
    r"|(?:created|received|recorded|measured|observed|updated|reported)~at"
    r"|last~(?:changed|updated|seen)"
)
# The time only if its values ascend, since it is also short for temperature.
AMBIGUOUS_TIME_NAME = _compile_name_pattern(r"t|(?-i:t) ?[(\[]s[)\]]|seconds|secs|elapsed")
# A time, but usually not the sample's own: `minute_ts`, `last_boot_timestamp`.
SECONDARY_TIME_NAME = _compile_name_pattern(r".*[ _.-](?:ts|time~stamp|epoch)|.+ed_at")
DATE_PART_NAMES = tuple(
    map(
        _compile_name_pattern,
        [
            "year|yr|yy|yyyy",
            "month|mon|mo|(?-i:MM)",
            "day|dd|dy",
            "hour|hr|hh",
            "minute|min|mn|(?-i:mm)",
            "second|sec|ss",
        ],
    )
)
# A bare "no" is omitted because it is also nitric oxide.
_ID_NAME = _compile_name_pattern(
    r"(?:.*[ _.-])?(?:id|eui|uuid|mac|imei)|idx|index|row|record|seq|sequence|serial|device|#"
    r"|(?-i:No\.?)|alias|f_?cnt|unnamed: [0-9]+|.*(?-i:[a-z]I[dD])|tags\..*"
    r"|(?:asset|device|machine|message|msg|node|record|row|sample|sensor|seq|sequence|serial|site"
    r"|station|unit)~(?:id|no\.?|nr\.?|num|number)"
)
LABEL_NAME = _compile_name_pattern(
    r"labels?|(?:is~)?(?:anomaly|outlier|change~point)|ground~truth|(?:anomaly|fault)~label"
)
TAG_NAME = _compile_name_pattern(
    r"(?:tag|point|signal|sensor|var|variable|parameter|metric|channel|item|entity|data~point|node)"
    r"(?:~(?:name|id|path|index))?|field|name|key|topic"
)
DEVICE_NAME = _compile_name_pattern(
    r"(?:device|host|site|station|asset|machine|location|measurement)(?:~(?:name|id|no))?"
)
VALUE_NAME = _compile_name_pattern(
    r"(?:(?:tag|var|numeric|float|double|int|long|boolean)~)?value|val|(?-i:v)|state|reading"
)
QUALITY_NAME = _compile_name_pattern(
    r"(?:opc~|data~)?quality(?:~(?:code|detail))?|q|status~code|validity|data~integrity"
)


def is_time_name(name: str) -> bool:
    """Whether a column of this name holds times even if they are written as plain numbers."""
    return bool(TIME_NAME.fullmatch(name))


def is_id_or_label_name(name: str) -> bool:
    """Whether numbers under this name identify, count or label rows, and so are not scored.

    Examples
    --------
    >>> [is_id_or_label_name(name) for name in ("pump_id", "DeviceID", "label", "humid", "NO")]
    [True, True, True, False, False]
    """
    return bool(_ID_NAME.fullmatch(name) or LABEL_NAME.fullmatch(name))
