"""Detect a text column that holds measurements which a CSV reader could not parse."""

import re
from collections.abc import Sequence

from probreg._validation.columns import CodedColumn
from probreg._validation.row_errors import InvalidRowError

# Up to this many distinct numbers may be codes, such as 1, 2, 3 together with "A".
_MAX_CODE_COUNT = 12
# Up to this many distinct values may be codes where no value shows that parsing failed, as in 7, 12 or 36 months.
_MAX_REGULAR_CODE_COUNT = 50
# Serial identifiers take at least this fraction of the integers in their range.
_MIN_IDENTIFIER_DENSITY = 0.75
_MAX_SUFFIX_COUNT = 3
_UNIT = r"(?:[%‰$€£¥₹₩₽¢]|R\$|US\$|USD|EUR|GBP|CHF|JPY|kr\.?|zł)"
_SIGN = r"[+\-\N{MINUS SIGN}]"
_SEPARATOR = r"[,.'\N{RIGHT SINGLE QUOTATION MARK}\s]"
_DIGITS = rf"(?:(?:\d{{1,3}}(?:{_SEPARATOR}\d{{3}})+|\d{{1,2}}(?:,\d\d)+,\d{{3}}|\d+)(?:[.,]\d*)?|[.,]\d+)"
_FORMATTED_NUMBER = re.compile(
    rf"\(?{_SIGN}?(?:{_UNIT}\s*)?\(?{_SIGN}?{_DIGITS}(?:[eE][+-]?\d+)?\)?(?:\s*{_UNIT})?[)-]?"
)
_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
# A number with a unit, a detection limit or a footnote mark, such as 23.4 km/l, <5 or 7.1*.
_ANNOTATED_NUMBER = re.compile(
    r"(?:[<>≤≥~]=?\s*)?(?P<number>-?\d+(?:[.,]\d+)*)\s*(?P<suffix>°?[^\W\d_]+[²³]?(?:/[^\W\d_]+)?|\*+|\+|)"
)
_PLACEHOLDER = re.compile(r"[?.*_\-\N{EN DASH}\N{EM DASH}]*|#.+|n[./]?a\.?|<na>|nan|null|\\n", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_ZERO_PADDED = re.compile(r"0\d+")
_IPV4_ADDRESS = re.compile(r"\d+(?:\.\d+){3}")


def _find_unparsed_value(levels: Sequence[str]) -> str | None:
    """Return the level that kept a column of numbers from being parsed, or None if the column holds codes."""
    numbers, placeholders, words = [], [], []
    max_word_count = max(3, len(levels) // 10)
    for level in levels:
        text = level.strip()
        if _ZERO_PADDED.fullmatch(text):
            return None
        if _FORMATTED_NUMBER.fullmatch(text) and not _IPV4_ADDRESS.fullmatch(text):
            numbers.append(level)
        elif _PLACEHOLDER.fullmatch(text):
            placeholders.append(level)
        else:
            words.append(level)
            if len(words) > max_word_count:
                return None
    has_many_numbers = len(numbers) > _MAX_CODE_COUNT
    if not numbers or (words and not has_many_numbers):
        return None
    formatted = [level for level in numbers if not _PLAIN_NUMBER.fullmatch(level.strip())]
    # Plain integers may be identifiers that are text by intention, so `_find_measurement` classifies them.
    non_integers = [level for level in numbers if has_many_numbers and not level.removeprefix("-").isdigit()]
    return next(iter(formatted + placeholders + words + non_integers), None)


def _find_measurement(levels: Sequence[str]) -> str | None:
    """Return a level of a column with many numbers, which may all have a unit, unless they resemble identifiers."""
    if len(levels) <= _MAX_REGULAR_CODE_COUNT:
        return None
    matches, other_count = [], 0
    for level in levels:
        if match := _ANNOTATED_NUMBER.fullmatch(level.strip()):
            matches.append(match)
        elif (other_count := other_count + 1) > len(levels) // 10:
            return None
    numbers = {match["number"] for match in matches}
    suffixes = {match["suffix"] for match in matches} - {""}
    if len(numbers) <= _MAX_REGULAR_CODE_COUNT or len(suffixes) > _MAX_SUFFIX_COUNT or _are_identifiers(numbers):
        return None
    example = next((match for match in matches if match.string != match["number"]), matches[0]).string
    return next(level for level in levels if level.strip() == example)


def _are_identifiers(numbers: set[str]) -> bool:
    """Identifiers are zero-padded, have a fixed width, as postcodes do, or are nearly consecutive."""
    if any(_ZERO_PADDED.fullmatch(number) or _IPV4_ADDRESS.fullmatch(number) for number in numbers):
        return True
    if not all(number.isdecimal() for number in numbers):
        return False
    values = list(map(float, numbers))
    density = len(values) / (max(values) - min(values) + 1)
    return len(set(map(len, numbers))) == 1 or density >= _MIN_IDENTIFIER_DENSITY


def reject_numeric_text(coded: CodedColumn, levels: Sequence[object], name: str) -> None:
    """Raise if `levels`, those that a fit would use of the column `name`, are numbers stored as text."""
    if not coded.is_inferred or set(map(type, levels)) != {str} or not _DIGIT.search("".join(map(str, levels))):
        return
    used = set(levels)
    used_levels = [level for level in coded.levels if level in used]
    if (value := _find_unparsed_value(used_levels)) is None:
        value = _find_measurement(used_levels)
    if value is not None:
        row = coded.find_first_row(coded.levels.index(value))
        raise InvalidRowError(
            f"Column {name!r} holds numbers as text, such as {value!r} in row ",
            row,
            f", so each of its {len(levels):,} values would become a level. {describe_parsing_hint(name)}",
        )


def describe_parsing_hint(name: str) -> str:
    return (
        "Convert it to numbers: pandas.read_csv takes na_values=, decimal= and thousands=, and polars.read_csv takes "
        f"null_values= and decimal_comma=. If the values are codes, write C({_quote_name(name)}) in the formula, or "
        "give the column a categorical dtype."
    )


def _quote_name(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
