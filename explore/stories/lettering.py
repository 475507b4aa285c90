"""The letters that a file puts before its options, and options that speak of other options."""

import re
import string
from collections.abc import Sequence

from explore.stories.json_fields import Field

# As in "a. x", "(a) x", "A: x", "**A.** x", "Option A - x" and "1) x".
LABELLED = re.compile(
    r"(?i)\**(?:(?:option|choice) )?[(\[\uff08]?([a-z]|\d\d?(?=\W+ ))"
    r"(?:[.):\]\u3001\uff09\uff0e\uff1a]+|\** [-\u2013] |\*\*)\**\s*(.*)"
)
# What only looks like a label, as in "1 - 2 hours", "2: 30", "A - C" and "A.J. Hall".
_OWN_START = re.compile(r"(?i)\d+ ?[-\u2013:] ?\W?\d|[a-z] [-\u2013] [a-h]$|[a-z]\.[a-z]\.")
# The standalone script takes NAMES_OTHERS and GIVES_LETTERS as text, so they must compile on Python 3.9.
_LETTER = r"(?:options? |choices? |answers? )?\(?[a-z]\)?"
# As in "Both a and b", "A, B or C", "Same as (b)", "None of the above", "Both 1 and 2" and "b".
NAMES_OTHERS = re.compile(
    r"(?i)\b(?:all|none|both|neither|either|any) of (?:the )?(?:options? |answers? )?"
    r"(?:above|below|preceding|previous|foregoing)\b"
    r"|^[(\[]?[a-h][)\].]?$|^(?:both|either|neither) \(?\d\)? (?:and|n?or) \(?\d\)?\.?$|\bas above\b"
    r"|\b(?:first|second|third|last|previous|next)(?: two| three)? (?:options?|choices)\W*$"
    r"|\ball the above\b|\b(?:options?|choices?) \(?[a-z]\)?(?:$|[.,]| (?:and|or|is)\b)|\bas \([a-z]\)"
    rf"|^(?:both |either |neither |only |all of )?{_LETTER}(?:,? ?(?:,|&|\+|and |n?or ) ?{_LETTER})+"
    r"(?: only| are(?: both| all)? (?:true|correct|right))?\.?$"
)
# A question such as "Where? (a) the hook (b) the mat", or "Why is option b wrong?".
GIVES_LETTERS = re.compile(
    r"(?is)(?<![^\s(\[])a[)\]].*[\s(\[]b[)\]]|[?:]\s+a[.:]\s.*\sb[.:]\s|\boption \(?(?:[b-h]\b|a(?! \w))"
)
_COUNTS_OTHERS = re.compile(
    r"(?i)(?:both|neither|either|other|something else|(?:all|none|both|neither|either|any) of "
    r"(?:these|those|them|the (?:others?|options|answers|choices))\b.*)\.?"
)


def without_labels(options: Sequence[str], field: Field) -> tuple[str, ...] | None:
    """Returns None unless all options are labelled a, b, c or 1, 2, 3. `field` is where they stand."""
    matches = [None if _OWN_START.match(option) else LABELLED.fullmatch(option) for option in options]
    labels = [match[1].lower() if match and match[2] else "" for match in matches]
    in_place = sum(
        label == str(at + 1) or [label] == list(string.ascii_lowercase[at : at + 1])
        for at, label in enumerate(labels)
    )
    if in_place == len(options):
        return tuple(match[2] for match in matches if match)
    # With labels out of order, or one left out, a key's letter could mean a label or a place.
    are_letters = set(labels) <= set(string.ascii_lowercase[: len(options) + 1])
    if are_letters or (in_place > 1 and not all(map(str.isalpha, labels))):
        raise field.error("should all be lettered a, b, c and so on, in that order, or none should")
    return None


def names_others(options: Sequence[str], question: str = "") -> bool:
    """Tells whether an option would mean something else in another order."""
    return any(map(NAMES_OTHERS.search, options)) or bool(GIVES_LETTERS.search(question))


def depends_on_others(options: Sequence[str], question: str = "") -> bool:
    """Tells whether an option would mean something else beside other options."""
    return names_others(options, question) or any(map(_COUNTS_OTHERS.fullmatch, options))
