"""Each round against plain SFT, which is what its user would do without explore."""

from collections.abc import Iterator

from explore.core.stats import Estimate
from explore.reports.blocks import Block, Column, Grid, Note
from explore.reports.formatting import counted, points, verdict
from explore.rounds.record import SHORTCUT_PROOF, STAGE, TRANSFER, VALID, PlayRun, is_plain, plain_name

_TITLES = {VALID: "published", SHORTCUT_PROOF: "shortcut-proof", TRANSFER: "transfer"}
ONE_TRAINING = Note(
    "Each model was trained once, and intervals are by story. So they say which model is better, and never "
    "which method: another seed can reverse a lead. To compare methods, play three or more games with "
    "different values of --seed, and take an interval over their leads."
)


def better_model(lead: Estimate, first: str, second: str) -> str:
    """`lead` is the model `first` minus the model `second`."""
    return verdict(lead, f"{first}'s model", f"{second}'s model", "neither model") + " is clearly better"


def plain_findings(game: PlayRun) -> Iterator[Note]:
    """The latest round first. Every round is given, since the best on valid leads partly by luck."""
    compared = list(enumerate(game.plain_rounds(), 1))
    if not compared and not game.run.manifest().stages[STAGE].settings["play"].get("plain_sft"):
        yield Note("Nothing has been compared with plain SFT, which may do as well. --plain-sft adds that.")
    elif (waiting := len(compared) + 1) < len(game.rounds()):
        yield Note(f"From round {waiting} on, the comparison with plain SFT has not finished.", "warning")
    for number, record in reversed(compared):
        leads = "; ".join(
            f"{points(lead)} points on {counted(lead.count, f'{_TITLES[test]} question')}, where "
            + better_model(lead, f"round{number}", plain_name(number))
            for test, lead in record.leads.items()
        )
        yield Note(f"Round {number}'s model minus that of plain SFT on as many tokens: {leads}.")
    if (source := game.submission.source()) and is_plain(source.round):
        yield Note(
            f"A model of plain SFT did best on valid, so {source.round} answers the test set.", "warning"
        )


def plain_blocks(game: PlayRun) -> Iterator[Block]:
    if not (compared := game.plain_rounds()):
        return
    tests = [test for test in _TITLES if any(test in record.leads for record in compared)]
    tokens = (Column("tokens", "Tokens", "count"), Column("plain_tokens", "Plain SFT's", "count"))
    leads = (Column(test, _TITLES[test].capitalize(), "points") for test in tests)
    grid = Grid("plain_sft", (Column("round", "Round"), *tokens, *leads))
    for number, (ours, plain) in enumerate(zip(game.rounds()[1:], compared, strict=False), 1):
        grid.add(str(number), ours.tokens or None, plain.tokens, *map(plain.leads.get, tests))
    yield Note("Each round's model minus plain SFT's, in points, paired by story. Tokens are one epoch's.")
    yield grid


def plain_caveats(game: PlayRun) -> Iterator[str]:
    for number in range(1, len(game.plain_rounds()) + 1):
        if differences := game.trainer_differences(plain_name(number)):
            yield f"Plain SFT was not trained as round {number} was: {'; '.join(differences)}."
