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
    """None if they have none. `field` is where they stand."""
    found = [LABELLED.fullmatch(each) for each in options]
    labels = [match[1].lower() if match else None for match in found]
    in_place = sum(
        label in (string.ascii_lowercase[at : at + 1], str(at + 1)) for at, label in enumerate(labels)
    )
    if in_place == len(options):
        return tuple(match[2] for match in found if match)
    if in_place > 1 or all(label and label.isalpha() for label in labels):
        raise field.error("should all be lettered a, b, c and so on, in that order")
    return None


def names_others(options: Sequence[str], question: str = "") -> bool:
    """Whether one would mean something else in another order."""
    return any(map(NAMES_OTHERS.search, options)) or bool(GIVES_LETTERS.search(question))


def depends_on_others(options: Sequence[str], question: str = "") -> bool:
    """Whether one would mean something else beside other options."""
    return names_others(options, question) or any(map(_COUNTS_OTHERS.fullmatch, options))
