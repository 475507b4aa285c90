"""Reads chats and meetings whose messages open with a name and a time, and subtitles of three formats."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from explore.dialogue.turns import (
    BREAK,
    CLOCK,
    DATE,
    ENDED,
    ENDS_IN_A_TIME,
    NAMED,
    STAMPED,
    TIME_ALONE,
    Line,
    MisfitError,
    Part,
    Speakers,
    abbreviate,
    check_one_turn,
    check_unnamed,
    make_turns,
    match_labels,
    split_paragraphs,
)
from explore.stories.story import Turn

# iOS puts it before an attachment or a notice.
_NOT_SAID = "\u200e"
_WHEN = rf"(?:{DATE},? (?:\S{{1,4}} ?)?\d\d?[:.]\d\d(?:[:.]\d\d)?(?: ?[apAP]\.? ?[mM]\.?)?|{CLOCK}, {DATE})"
WHATSAPP = re.compile(rf"(?:\[{_WHEN}\](?=.*:)|{_WHEN}(?: [-\u2013]|:)) ?(?P<said>.*)")
_DATED = re.compile(rf"(?:\[{_WHEN}\]|{_WHEN}(?: [-\u2013]|:)) ?(?P<said>.*)")
# A notice may quote a colon, as one of a new subject does.
_WHATSAPP_NOTICE = re.compile(
    r'["\u201c\u201e\u00ab]| (?:added|changed|created|joined|left|pinned|removed)\b'
)
_WORDS_IN_A_NAME = 6
_ATTACHMENT = re.compile(r"<[^<>]+>|This message was deleted\.?|You deleted this message\.?")

_DAY = (
    rf"(?:{DATE}|\d\d?[ -][A-Z][a-z]+[ -]\d{{2,4}}|[A-Z][a-z]+ \d\d?, \d{{4}}|\d\d?/\d\d?"
    r"|(?:[A-Z][a-z]+|To)day)"
)
_TIME = rf"(?:{_DAY},? (?:at )?)?{CLOCK}"
_NAME = r"(?P<name>[^\s:\[][^:]{0,59}?)"
TIME_FIRST = re.compile(rf"\[{_TIME}\] {_NAME}(?: \(pinned\))?")
NAME_FIRST = re.compile(rf"(?!\d+[:./])[\[*]*{_NAME}[\]*]*,? (?:[-\u2013\u2014|] )?[\[(]?{_TIME}[\])]?")
# A status, or the badge of a program, may stand before it.
_TIME_UNDER_A_NAME = re.compile(rf"(?P<badge>(?::[a-z][\w+-]*:|APP|WORKFLOW) )?(?P<time>{_TIME})")
ZOOM_CHAT = re.compile(rf"(?:{DATE} )?{CLOCK} From (?P<name>.+?)(?: [tT]o (?P<to>[^:]+?))? ?: ?(?P<said>.*)")
_PRIVATE = re.compile(r"(?i) ?\((?:direct message|privately)\)$")

# What an app writes among the messages.
_WEEKDAY = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_NOTICE = re.compile(
    r"Exported [\d,]+ message\(s\)|\d+ repl(?:y|ies)|Last reply .*|View thread|\(edited\)"
    r"|(?:Pinned a message|Joined the server)\.|.+ (?:started|stopped) transcription|Transcribed by \S+"
    r"|.{1,60} (?:joined|left) the meeting|(?:joined|left) #\S+|(?:Reacted|Replying) to \".*"
    rf"|{_WEEKDAY}, [A-Z][a-z]+ \d\d?(?:st|nd|rd|th)?(?:, \d{{4}})?"
)
# Apps write these between messages, and so may a person at the end of one.
_DIVIDER = re.compile(
    rf"(?i:new|(?:new|unread) messages?|unread|last read)|{_WEEKDAY}"
    r"|[A-Z][a-z]+ \d\d?(?:st|nd|rd|th)?, \d{4}|\d\d? [A-Z][a-z]+ \d{4}"
)
_EXTRAS = re.compile(r"\{(?:Attachments|Embed|Reactions|Stickers)\}")
_REACTION = re.compile(r"(?<!\S):[\w+-]+:")

# WebVTT, SubRip and SubViewer, as Zoom and Teams write them too.
TIMING = re.compile(r"\d+:[\d:,.]+ ?--> ?\d+:\d.*|[\d:.]{9,12},[\d:.]{9,12}")
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^>]+)>")
_TAG = re.compile(r"</?[a-z\d][^>]*>|\{\\[^}]*\}")
_NEW_SPEAKER = re.compile(r"^(?:>>|[-\u2013]) ?")
_SOUND = re.compile(r"\(.*\)|\[.*\]|\u266a.*")


def read_whatsapp(lines: Sequence[Line]) -> list[Part]:
    """A line with no date goes on from the message above it."""
    part = Part()
    for line in lines:
        if match := _DATED.fullmatch(line.text):
            name, colon, said = f"{match['said']} ".partition(": ")
            is_said = f": {_NOT_SAID}" not in line.written and not _ATTACHMENT.fullmatch(said.strip())
            is_name = len(name.split()) <= _WORDS_IN_A_NAME and not _WHATSAPP_NOTICE.search(name)
            if colon and is_name and is_said:
                part.turns.append(Turn(name.removeprefix("~").strip(), said.strip()))
            else:
                part.turns.append(Turn("", f"({match['said']})"))
        elif not part.turns:
            _add_background(part, line, Speakers(()))
        elif re.match(rf"(?:\[[^\]]*{CLOCK}[^\]]*\]|\d[^:]* {CLOCK} -) [^:]+: ", line.text):
            raise MisfitError(line, "may be a message, but its date is not written as the others are")
        else:
            part.extend(line.text)
    return [part]


def read_messages(opening: re.Pattern[str], lines: Sequence[Line]) -> list[Part]:
    """A message runs from its heading to the next one."""
    lines = join_times(lines) if opening is NAME_FIRST else lines
    headings = {line: match for line in lines if (match := opening.fullmatch(line.text))}
    speakers, part = Speakers(match["name"] for match in headings.values()), Part()
    avatars = {
        (line.number - 1, abbreviate(match["name"]))
        for line, match in headings.items()
        if " " in match["name"]
    }
    asides, aside = {}, ""
    for line, below in zip_longest(lines, lines[1:]):
        is_waiting = bool(part.turns) and not part.turns[-1].line
        is_divider = (line.number, line.text) in avatars or line.text in ("Today", "Yesterday")
        if (match := headings.get(line)) and (name := _find_sender(match, line, speakers, part)):
            if is_waiting:
                raise MisfitError(
                    line, "may be a heading, but the one above it has no words. Mend either one"
                )
            part.turns.append(Turn(name, match.groupdict().get("said", "")))
            aside = _describe_addressee(match)
        elif BREAK.fullmatch(line.text) and not line.text[-1].isalnum():
            continue
        elif not part.turns:
            _add_background(part, line, speakers)
        elif _NOTICE.fullmatch(line.text) or _EXTRAS.fullmatch(line.text) or (is_divider and not is_waiting):
            part.turns.append(Turn("", f"({line.text})"))
        elif _DIVIDER.fullmatch(line.text) and below in headings and not is_waiting:
            raise MisfitError(line, "may be the app's divider. Remove it, or join it to the line before")
        else:
            _add_words(part, line, speakers)
        asides[len(part.turns) - 1] = aside
    part.turns = [
        Turn(turn.speaker, asides[at] + turn.line) if turn.speaker and turn.line else turn
        for at, turn in enumerate(part.turns)
    ]
    return [part]


def _describe_addressee(heading: re.Match[str]) -> str:
    """Returns an aside to open a message that not everyone could read."""
    name, is_private = _PRIVATE.subn("", heading.groupdict().get("to") or "Everyone")
    return "" if name.casefold() == "everyone" else f"({'privately to' if is_private else 'to'} {name}) "


def join_times(lines: Sequence[Line]) -> list[Line]:
    """Slack puts a time under its name, indented or with AM or PM. Other times are of later messages."""
    joined: list[Line] = []
    for line in lines:
        time = _TIME_UNDER_A_NAME.fullmatch(line.text)
        is_under = line.above and not STAMPED.search(line.above)
        if time and is_under and (time["badge"] or line.written[0] in " \t\xa0" or line.text[-1] in "Mm"):
            name = joined.pop()
            line = replace(name, text=f"{name.text} {time['time']}", written=f"{name.text} {line.written}")
        joined.append(line)
    return joined


def _find_sender(match: re.Match[str], line: Line, speakers: Speakers, part: Part) -> str | None:
    """Where the name comes first, a message such as "Lunch 12:30" has the form of a heading."""
    if match.re is not NAME_FIRST:
        return match["name"]
    name = speakers.find(match["name"])
    if name and name not in speakers.regulars and speakers.regulars:
        is_set_off = re.search(r"\S(?:\s\s+|\t| [\u2014|] |\] | \[)", line.written.strip())
        if not part.turns and not is_set_off:
            if re.search(_DAY, line.text):
                return None  # The meeting's name and date.
            raise MisfitError(
                line, "may be a title or open a message. Remove it, or put two spaces after the name"
            )
        speakers.check(name, line, bool(is_set_off))
    return name


def _add_background(part: Part, line: Line, speakers: Speakers) -> None:
    match = match_labels(NAMED, [line]).get(line)
    is_a_turn = match and match["name"] not in ("Subject", "After", "Before")
    is_a_heading = speakers.after_name(line.text) is not None and STAMPED.search(line.text)
    if is_a_turn or is_a_heading or WHATSAPP.fullmatch(line.text):
        raise MisfitError(line, "may be a turn in another layout. Write it as the others are, or remove it")
    part.background.append(line.text)


def _add_words(part: Part, line: Line, speakers: Speakers) -> None:
    last, rest = part.turns[-1], speakers.after_name(line.text)
    is_count = line.text.isdigit() and _REACTION.fullmatch(line.above)
    if last.line and (TIME_ALONE.fullmatch(line.text) or _REACTION.fullmatch(line.text) or is_count):
        return
    is_stamped = ENDS_IN_A_TIME.match(line.text) or re.match(rf"\[[^\]]*{CLOCK}|{CLOCK} From ", line.text)
    is_named = rest is not None and (not rest or rest.startswith(": "))
    if last.line and (is_stamped or is_named):
        raise MisfitError(
            line, "may or may not open a message. Write it as the others, or join it to the line before"
        )
    if _EXTRAS.search(last.line):
        part.extend(line.text)
    else:
        part.continue_speech(line.text)


def read_subtitles(lines: Sequence[Line]) -> list[Part]:
    """A cue with no name may be anyone's, and so is nobody's unless it finishes a sentence."""
    spoken = list(_read_cues(lines))
    labels = ((line, NAMED.fullmatch(_NEW_SPEAKER.sub("", line.text))) for line, _ in spoken)
    said = make_turns({line: match for line, match in labels if match})
    speakers, part = Speakers(turn.speaker for turn in said.values()), Part()
    for line, voice in spoken:
        last, text = part.turns[-1] if part.turns else None, _NEW_SPEAKER.sub("", line.text)
        is_marked = text != line.text
        if voice:
            name = voice
        elif (turn := said.get(line)) and (name := speakers.find(turn.speaker) or ""):
            speakers.check(name, line, line.is_apart or is_marked)
            text = turn.line
        else:
            check_unnamed(replace(line, text=text), speakers)
            goes_on = last and (line.above or not ENDED.search(last.line)) and not _SOUND.fullmatch(text)
            name = last.speaker if last and goes_on and not is_marked else ""
        check_one_turn(text, line, speakers)
        if last and name == last.speaker:
            part.extend(text)
        else:
            part.turns.append(Turn(name, text))
    if 2 * sum(bool(turn.speaker) for turn in part.turns) <= len(part.turns):
        unnamed = next((line for line, voice in spoken if not (voice or line in said)), lines[0])
        raise MisfitError(unnamed, "does not say who speaks, nor do most cues. Start each with 'Name: '")
    return [part]


def _read_cues(lines: Sequence[Line]) -> Iterator[tuple[Line, str]]:
    """Yields the lines under each timing, split where a voice begins, each with the voice that it is in."""
    for block in split_paragraphs(lines):
        timings = [at for at, line in enumerate(block) if TIMING.fullmatch(line.text)]
        if not timings:
            if re.match(r"(?:WEBVTT|NOTE|STYLE|REGION)\b", block[0].text):
                continue
            raise MisfitError(block[0], "is in no cue, or in a malformed one. Mend or remove it")
        if timings not in ([0], [1]):
            raise MisfitError(block[timings[-1]], "is a malformed cue. Put a blank line before each cue")
        voice, above = "", ""
        for line in block[timings[0] + 1 :]:
            for piece in re.split(r"(?=<v[ .])", line.text):
                if tag := _VOICE.match(piece):
                    voice = html.unescape(tag[1]).strip()
                if text := " ".join(html.unescape(_TAG.sub("", piece)).split()):
                    yield replace(line, text=text, above=above), voice
                    above = text
                voice = "" if "</v>" in piece else voice
