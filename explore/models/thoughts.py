"""Keeps a thinking model from thinking, and takes out any thoughts that it writes all the same."""

import re

# Templates differ in which of these they read, and ignore the others.
THINKING_OFF = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
# The room that a served model gets for thoughts that cannot be switched off.
THOUGHT_TOKENS = 4096

_ENDS = {f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")}
_ENDS["[THINK]"] = "[/THINK]"
_START, _END = ("|".join(map(re.escape, tags)) for tags in (_ENDS, _ENDS.values()))
_LEFT_OPEN = re.compile(rf"({_START})(\s*)\Z")
_THOUGHT = re.compile(rf"(?:{_START}).*?(?:{_END})\s*", re.DOTALL)
_NEVER_BEGUN = re.compile(rf"\A.*(?:{_END})", re.DOTALL)
_UNFINISHED = re.compile(rf"(?:{_START}).*", re.DOTALL)
# Granite puts these around what follows its thoughts.
_RESPONSE = re.compile(r"</?response>")


def open_thought(prompt: str) -> str:
    """The tag of a thought that the prompt ends by opening, if it does."""
    return match[1] if (match := _LEFT_OPEN.search(prompt)) else ""


def with_thought_closed(prompt: str) -> str:
    """An empty thought, laid out as such models are trained to see one."""
    if not (match := _LEFT_OPEN.search(prompt)):
        return prompt
    return f"{prompt}\n{_ENDS[match[1]]}\n\n" if match[2] else prompt + _ENDS[match[1]]


def without_thoughts(text: str) -> str:
    """Text that has none comes back exactly as it is."""
    said = _THOUGHT.sub("", text)
    if re.search(_END, said):
        said = _NEVER_BEGUN.sub("", said)
    said = _UNFINISHED.sub("", said)
    return text if said == text else _RESPONSE.sub("", said).strip()


def ends_in_thought(text: str) -> bool:
    return _UNFINISHED.search(_THOUGHT.sub("", text)) is not None
