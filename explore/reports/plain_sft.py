"""Each round against plain SFT, which is what its user would do without explore."""

from collections.abc import Iterator

from explore.reports.blocks import Block, Column, Grid, Note
from explore.reports.formatting import counted, points, verdict
from explore.rounds.record import SHORTCUT_PROOF, STAGE, TRANSFER, VALID, PlayRun, is_plain, plain_name

_TITLES = {VALID: "published", SHORTCUT_PROOF: "shortcut-proof", TRANSFER: "transfer"}


def plain_findings(game: PlayRun) -> Iterator[Note]:
    """The latest round first. Every round is given, since the best on valid leads partly by luck."""
    compared = list(enumerate(game.plain_rounds(), 1))
    if not compared and not game.run.manifest().stages[STAGE].settings["play"].get("plain_sft"):
        yield Note("Nothing has been compared with plain SFT, which may do as well. --plain-sft adds that.")
    elif (waiting := len(compared) + 1) < len(game.rounds()):
        yield Note(f"From round {waiting} on, the comparison with plain SFT has not finished.", "warning")
    for number, record in reversed(compared):
        leads = "; ".join(
            f"{points(lead)} points on {counted(lead.count, f'{_TITLES[test]} question')}, "
            f"{verdict(lead, 'a clear gain', 'a clear loss', 'no clear difference')}"
            for test, lead in record.leads.items()
        )
        yield Note(f"Round {number} less plain SFT on as many tokens: {leads}.")
    if (source := game.submission.source()) and is_plain(source.round):
        yield Note(f"Plain SFT did best on valid, so {source.round} answers the test set.", "warning")


def plain_blocks(game: PlayRun) -> Iterator[Block]:
    if not (compared := game.plain_rounds()):
        return
    tests = [test for test in _TITLES if any(test in record.leads for record in compared)]
    tokens = (Column("tokens", "Tokens", "count"), Column("plain_tokens", "Plain SFT's", "count"))
    leads = (Column(test, _TITLES[test].capitalize(), "points") for test in tests)
    grid = Grid("plain_sft", (Column("round", "Round"), *tokens, *leads))
    for number, (ours, plain) in enumerate(zip(game.rounds()[1:], compared, strict=False), 1):
        grid.add(str(number), ours.tokens or None, plain.tokens, *map(plain.leads.get, tests))
    yield Note("Each round less plain SFT, in points, paired by story. Tokens are those of one epoch.")
    yield grid


def plain_caveats(game: PlayRun) -> Iterator[str]:
    for number in range(1, len(game.plain_rounds()) + 1):
        if differences := game.trainer_differences(plain_name(number)):
            yield f"Plain SFT was not trained as round {number} was: {'; '.join(differences)}."
