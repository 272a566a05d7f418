"""The syntax of numbers, booleans and missing values."""

import re

MISSING_WORDS = frozenset(
    {"", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "n.a.", "<na>", "\\n"}
    | {"nan", "-nan", "nat", "null", "none", "undefined", "unavailable", "unknown", "offline"}
    | {"inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
BOOLEAN_WORDS = frozendict(
    dict.fromkeys(["true", "on", "yes", "open", "running", "active"], 1.0)
    | dict.fromkeys(["false", "off", "no", "closed", "stopped", "inactive"], 0.0)
)
# Values that loggers commonly write for a failed measurement.
SENTINELS = frozenset(
    {-99, -99.9, -99.99, -127, -200, -999, -999.9, -999.99, -9999, -9999.9, -99999, -999999}
    | {-6999, -7999, -32767, -32768, 999, 999.9, 9999, 9999.9, 99999, 32767, 65535}
)

_MINUS = "\N{MINUS SIGN}"
_GROUP_SEPARATORS = "' \N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_UNIT = (
    r"(?:[°%‰℃℉]\s?[A-Za-z]{0,3}|(?:[kKMGTmµμunhcd]|[KMGT]i)?"
    r"(?:[VAWJNKCFSBLlgmst\u03a9\u2126]|Wh|Ah|VAr?|var|Pa|barg?|psi|Hz|rpm|RPM|pp[mb]|dB[mA]?|lx"
    r"|lux|Nm|m[23²³]|mph|ft|in|gal|gpm|min|deg ?[CF]?|pH|NTU|[mn]Hg|bps))(?:/[\w²³]{1,4})?"
)
PLAIN_NUMBER = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"  # valid for `re` and for RE2
_match_plain_number = re.compile(PLAIN_NUMBER).fullmatch


def _compile_number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{thousands_mark}{_GROUP_SEPARATORS}][0-9]{{3}})+"
    digits = f"(?:[0-9]+|{grouped})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return re.compile(
        rf"(?P<sign>[-+{_MINUS}]|(?P<parenthesis>\())?(?P<digits>(?:{digits}){_EXPONENT})"
        rf"(?(parenthesis)\)|(?(sign)|(?P<trailing_minus>-)?))(?:\s?(?P<unit>{_UNIT}))?"
    )


NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def parse_number(text: str, decimal_mark: str, unit: str | None = None) -> float | None:
    """Parse a cell. Returns None if it is not a number, or has a unit other than `unit`."""
    if decimal_mark == "." and _match_plain_number(text):
        return float(text)
    match = NUMBER_PATTERNS[decimal_mark].fullmatch(text)
    if not match or match["unit"] not in (None, unit):
        return BOOLEAN_WORDS.get(text.lower())
    magnitude = float(re.sub(f"[^-+0-9eE{decimal_mark}]", "", match["digits"]).replace(",", "."))
    return -magnitude if match["trailing_minus"] or match["sign"] not in (None, "+") else magnitude
