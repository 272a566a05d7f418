"""A column: the kinds of its cells, the conventions that follow from them, and cell conversion."""

import functools
import logging
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from statistics import median, mode
from typing import Any

from streamrrcf.io import numbers, times
from streamrrcf.io.options import InputOptions

# A number's kind is its decimal mark, followed by "?" if that could be a thousands separator, or
# by "+" if the number also has one.
NUMBER_KINDS = ("integer", "boolean", ".", ",", ".?", ",?", ".+", ",+")
TIME_KINDS = ("date", "clock", "duration")
TEXT_KINDS = ("text", "malformed")
DIGITS_TO_ONE = bytes.maketrans(b"0123456789", b"1" * 10)
_OTHER_MARK = {".": ",", ",": "."}
_OPC_DA_GOOD_CODES = frozenset(map(str, range(192, 224)))


@functools.lru_cache(4096)
def classify_text(text: str) -> tuple[str, str | None]:
    """Return the kind of a cell, which is "" if it is missing, and its unit."""
    if (word := text.lower()) in numbers.MISSING_WORDS or word in numbers.BOOLEAN_WORDS:
        return "boolean" if word in numbers.BOOLEAN_WORDS else "", None
    matches = [(mark, m) for mark in ".," if (m := numbers.NUMBER_PATTERNS[mark].fullmatch(text))]
    for mark, match in matches:
        marks = re.findall("[.,]", match["digits"])
        if len(matches) == 2:
            return f"{marks[0]}?" if marks else "integer", match["unit"]
        return f"{mark}+" if _OTHER_MARK[mark] in marks else mark, match["unit"]
    if times.match_datetime(text) or re.fullmatch(times.CLOCK_PATTERN, text):
        return "date" if times.match_datetime(text) else "clock", None
    return "malformed" if re.match(r"\W{0,2}\d", text) else "text", None


def classify_cell(value: Any) -> str:
    if type(value) is str:  # with one digit for all, nearly every call is a cache hit
        shape = value[:100].encode(errors="replace").translate(DIGITS_TO_ONE).decode()
        return classify_text(shape)[0]
    return "" if value is None else "integer"  # a typed number has no decimal mark


class Column:
    """`delimiter` and `siblings`, the table's columns, help to infer the decimal mark."""

    def __init__(
        self, name: str, options: InputOptions, delimiter: str = "", siblings: Iterable[Column] = ()
    ) -> None:
        self.name, self.options = name, options
        self._delimiter, self._siblings = delimiter, siblings
        self.counts: Counter[str] = Counter()  # by kind
        self.examples: dict[str, tuple[str, str]] = {}  # location and text, by kind or date order
        self.head: list[Any] = []  # the values of the first rows
        self.decimal_mark, self.date_order = options.decimal, options.date_order
        self._unit: str | None = None
        self._good_quality: str | None = None

    def add_cell(self, value: Any, location: str = "", count: int = 1) -> str:
        """Count `count` cells of the same form as `value`, and return their kind."""
        kind, unit = classify_text(value[:100]) if type(value) is str else ("integer", None)
        if not kind or value is None or str(value).lower() in self.options.missing_values:
            return ""
        self._unit = self._unit or unit
        kind = kind if unit in (None, self._unit) else "malformed"
        self.counts[kind] += count
        patterns = times.DATE_ORDER_PATTERNS.items() if kind == "date" else ()
        for label in [kind, *(order for order, pattern in patterns if re.match(pattern, value))]:
            self.examples.setdefault(label, (location, str(value)[:60]))
        return kind

    def get_fraction(self, *kinds: str) -> float:
        return sum(self.counts[kind] for kind in kinds) / max(self.counts.total(), 1)

    def get_head_numbers(self) -> list[float]:
        parsed = (numbers.parse_number(str(value).replace(",", "."), ".") for value in self.head)
        return [number for number in parsed if number is not None]

    def format_example(self, kind: str) -> str:
        location, text = self.examples[kind]
        return f"{location}, column {self.name!r:.100}: {text!r}".lstrip(", ")

    def format_invalid(self, kind: str) -> str:
        hint = f"see --missing={shlex.quote(self.examples[kind][1])} and --decimal"
        return f"{self.format_example(kind)} is not a number like the others ({hint})"

    def infer_decimal_mark(self) -> str | None:
        """Infer the mark from this column, or else from its siblings. None if no cell has one."""
        evidence = {mark: self.get_fraction(mark, f"{mark}+") for mark in ".,"}
        ambiguous = [mark for mark in ",." if self.counts[f"{mark}?"]]
        if any(evidence.values()):
            mark = max(evidence, key=evidence.__getitem__)
            # Among cells like 20,5 a single 20.125 is more likely a typo than twenty thousand.
            ambiguous = [other for other in ambiguous if other != mark]
            if not ambiguous or self.counts[f"{mark}+"] or all(evidence.values()):
                return mark
        else:
            marks = {m for other in self._siblings for m in ".," if other.get_fraction(m, f"{m}+")}
            if not ambiguous or len(marks) == 1:
                return marks.pop() if ambiguous else None
            # If every cell is like 1.234, the column is fixed-point; 987 and 1.234 is ambiguous.
            # A semicolon is the usual delimiter where the decimal mark is a comma.
            is_fixed_point, has_semicolons = not self.counts["integer"], self._delimiter == ";"
            if ambiguous == ["."] and (is_fixed_point or not has_semicolons):
                return "."
            if ambiguous == [","] and is_fixed_point and has_semicolons:
                return ","
        raise ValueError(
            f"{self.format_example(f'{ambiguous[0]}?')} may have a decimal mark or a thousands "
            "separator: pass --decimal . or --decimal ,"
        )

    def infer_date_order(self) -> str | None:
        """Infer the order of day and month. None if no cell depends on it."""
        orders: list[str] = [order for order in ("dmy", "mdy") if order in self.examples]
        if len(orders) == 1 or "ambiguous" not in self.examples:
            return orders[0] if orders else None
        examples = " and ".join(map(self.format_example, orders or ["ambiguous"]))
        raise ValueError(f"{examples} may have the day or the month first: pass --date-order")

    def parse_number(self, value: Any) -> float | None:
        """Convert a cell. Raises ValueError only if its decimal mark is ambiguous."""
        number, missing_values = None, self.options.missing_values
        if type(value) is not str:
            number = None if value is None or abs(value) > 1e308 else float(value)
        elif value.replace(".", "", self.decimal_mark == ".").isdecimal() and value.isascii():
            number = float(value)  # the common case, without a regular expression
        elif (text := value.strip()).lower() not in missing_values:
            if self.decimal_mark:
                number = numbers.parse_number(text, self.decimal_mark or ".", self._unit)
            if number is None:  # the cell may be the first with a decimal mark or a unit
                kind = self.add_cell(text)
                self.decimal_mark = self.decimal_mark or self.infer_decimal_mark()
                number = numbers.parse_number(text, self.decimal_mark or ".", self._unit)
                if number is None:
                    message = f"{self.format_invalid(kind)}; such cells count as missing"
                    self.options.log_once((self.name, kind), message)
        if number is None or number in missing_values:
            return None
        if number in numbers.SENTINELS and abs(number - self._typical_value) > abs(number) / 2:
            message = f"{self.name!r:.100} has {number:g}, a common error code; it is scored"
            self.options.log_once((self.name, number), f"{message} unless --missing={number:g}")
        return number

    @functools.cached_property
    def _typical_value(self) -> float:
        return median([n for n in self.get_head_numbers() if n not in numbers.SENTINELS] or [0])

    def parse_datetime(self, text: str) -> tuple[float, float]:
        """Convert a cell to `(seconds, zone)`. Raises ValueError if its date order is ambiguous."""
        if not (self.date_order or text[:4].isdecimal()):
            self.add_cell(text)
            self.date_order = self.infer_date_order()
        return times.parse_datetime(text, self.date_order)

    def is_bad_quality(self, value: Any) -> bool:
        """0 is bad in OPC DA and good in OPC UA, so the column's other codes decide."""
        code = "" if value is None else str(value).strip().lower().removesuffix(".0")[:40]
        if self.options.good_quality:
            is_bad = code not in ["", *map(str.lower, self.options.good_quality)]
        elif code.isdecimal():
            if code in _OPC_DA_GOOD_CODES:
                self._good_quality = code
            elif not self._good_quality and (self.head or code != "0"):
                codes = [f"{number:.0f}" for number in self.get_head_numbers()] or [code]
                self._good_quality = min(_OPC_DA_GOOD_CODES.intersection(codes) or [mode(codes)])
            good = self._good_quality or code
            is_known_scale = good in _OPC_DA_GOOD_CODES or "0" in (good, code)
            is_bad = (is_known_scale and code != good) or int(code) >= 2**30  # OPC UA's severity
        else:
            is_bad = code == "false" or "bad" in code or "uncertain" in code
        if is_bad:
            message = f"values whose {self.name!r:.100} is {code!r} count as missing"
            self.options.log_once(
                (self.name, code), f"{message} (see --good-quality)", logging.INFO
            )
        return is_bad
