"""Reads what a model wrote: takes its thoughts out, and finds the option that it votes for.

The task's inference script holds a copy of this file, so it imports nothing of ours.
"""

import re
from collections.abc import Sequence

_ENDS = {f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")}
_ENDS["[THINK]"] = "[/THINK]"
_START, _END = ("|".join(map(re.escape, tags)) for tags in (_ENDS, _ENDS.values()))
_LEFT_OPEN = re.compile(rf"({_START})(\s*)\Z")
_THOUGHT = re.compile(rf"(?:{_START}).*?(?:{_END})\s*", re.DOTALL)
_NEVER_BEGUN = re.compile(rf"\A.*(?:{_END})", re.DOTALL)
_UNFINISHED = re.compile(rf"(?:{_START}).*", re.DOTALL)
# Granite puts these around what follows its thoughts.
_RESPONSE = re.compile(r"</?response>")

_CLOSERS = r"*$).\]}\\`_!\"'\u2019\u201d"
# The letter needs a mark or an end after it, or "a friend" and "I think" would be votes.
_ANSWER_LINE = re.compile(
    r"(?im)(?:(?:^\W*|(?<=[.!?,] )\W*)(?:(?:so|thus|therefore|hence),? )?(?:(?:the|my) )?(?:final |correct )?"
    r"answer(?:\W*:| is:?)[\s*$(\[`_\"'\u2018\u201c]*(?:option )?(?:\\\W)?(?:\\boxed\{)?|\\boxed\{)"
    rf"(?:\\text\w*\{{)?\(?([a-z])(?:[ {_CLOSERS}]*|"
    rf"(?:[{_CLOSERS},;:]+ |[ {_CLOSERS}]*(?=[(\[\u2013\u2014]| - | because\b| since\b))(.+))$"
)
_NAMED_LETTER = re.compile(r"(?<![\w'\u2019-])([b-hj-z](?![\w'\u2019-])|[ai](?= ?$|\W\W| (?:is|or|and)\b))")
_SECOND_THOUGHT = re.compile(r"\?|\bwait[,.!]")
_REASON = re.compile(r"\b(?:because|since|as)\b")
_HEDGES = {"not", "no", "or", "but", "however", "if", "unless", "maybe", "perhaps", "probably", "possibly"}
_HEDGES |= {"wrong", "incorrect", "false", "actually", "isn", "cannot"}
_ARTICLES = {"a", "an", "the"}


def read_reasoned_reply(text: str, options: Sequence[str]) -> int | None:
    """The last line must give an offered letter and not take it back, and no earlier line give another."""
    found = list(_ANSWER_LINE.finditer(text := text.strip()))
    chosen = {match[1].lower() for match in found}
    if len(chosen) != 1 or found[-1].end() != len(text):
        return None
    choice = ord(chosen.pop()) - ord("a")
    is_vote = choice < len(options) and _agrees((found[-1][2] or "").casefold(), choice, options)
    return choice if is_vote else None


def _agrees(remark: str, choice: int, options: Sequence[str]) -> bool:
    """Whether what follows the letter leaves it standing. A reason may speak of the other options."""
    said, wordings = _words(remark), [_words(option) for option in options]
    if not remark or said == wordings[choice]:
        return True
    letter = chr(ord("a") + choice)
    names_another = said in wordings or [letter, *said] in wordings
    named = set(_NAMED_LETTER.findall(remark.rstrip(".)]"))) - {letter, *wordings[choice]}
    if names_another or named or _SECOND_THOUGHT.search(remark):
        return False
    options_are_reasons = any(_REASON.search(option.casefold()) for option in options)
    gloss = set(said if options_are_reasons else _words(_REASON.split(remark)[0])) - _ARTICLES
    own = set(wordings[choice])
    is_nearer_another = any(
        len(gloss & (other - own)) >= max(1, len(gloss & (own - other))) for other in map(set, wordings)
    )
    return not (is_nearer_another or gloss & (_HEDGES - own))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def find_open_thought(prompt: str) -> str:
    """Returns the tag of the thought that the prompt leaves open, or nothing."""
    return match[1] if (match := _LEFT_OPEN.search(prompt)) else ""


def with_thought_closed(prompt: str) -> str:
    """Closes an open thought at once, laid out as such models are trained to see an empty one."""
    if not (match := _LEFT_OPEN.search(prompt)):
        return prompt
    return f"{prompt}\n{_ENDS[match[1]]}\n\n" if match[2] else prompt + _ENDS[match[1]]


def without_thoughts(text: str) -> str:
    """Text that has no thoughts comes back exactly as it is."""
    said = _THOUGHT.sub("", text)
    if re.search(_END, said):
        said = _NEVER_BEGUN.sub("", said)
    said = _UNFINISHED.sub("", said)
    return text if said == text else _RESPONSE.sub("", said).strip()


def ends_in_thought(text: str) -> bool:
    return _UNFINISHED.search(_THOUGHT.sub("", text)) is not None
