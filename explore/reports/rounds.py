"""A game's rounds and their baselines, as findings, tables and JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from explore.core.stats import Estimate
from explore.reports.blocks import Block, Column, Grid, Note, counted, percent, points
from explore.rounds.arm import CLOSING, SFT, UNTOUCHED, Arm, ArmKind
from explore.rounds.record import (
    SHORTCUT_PROOF,
    STAGE,
    TRANSFER,
    VALID,
    Outcome,
    PlayRun,
    Round,
    SubmissionSource,
)

_TITLES = {VALID: "published", SHORTCUT_PROOF: "shortcut-proof", TRANSFER: "transfer"}
_GAIN = Column("gain", "points", "Points over round 0")
_ONE_TRAINING = Note(
    "Each model was trained once, and intervals are by story. So they say which model is better, and never "
    "which method: another seed can reverse a lead. To compare methods, play three or more games with "
    "different values of --seed, and take an interval over their leads."
)


def assess_game(game: PlayRun) -> Iterator[Note]:
    rounds = game.rounds()
    if len(game.contenders()) < 2:
        yield Note("No tuned model has been scored yet.")
    else:
        yield from _assess_plain_sft(game)
    for number, record in enumerate(rounds.values()):
        if record.gain:
            accuracy = record.valid.accuracy
            yield Note(
                f"After round {number}, accuracy on {counted(accuracy.count, 'valid question')} is "
                f"{percent(accuracy)}. That is {points(record.gain)} points on the untouched model, so "
                f"{_name_better(record.gain, f'round{number}', 'round0')}."
            )
    for arm in (controls := game.begun("control")):
        if (control := game.round(arm)) and (lead := control.gain_over):
            yield Note(
                f"Round {arm.round} is {points(lead)} points on its control, which trained on unsearched "
                f"items, so {_name_better(lead, Arm(arm.round).name, arm.name)}."
            )
        else:
            yield Note(
                f"Round {arm.round}'s control has not finished, so no gain can be credited to its search."
            )
    if len(rounds) > 1 and not controls:
        yield Note("No control arm has been played, so no gain can be credited to the search.")
    if len(game.finished()) > len(rounds) > 1:
        yield _ONE_TRAINING
    yield from _note_seen_stories(game)
    yield from _note_written_stories(game)
    yield from _note_closing(game)
    yield from map(Note.warning, _list_caveats(game))


def present_game(game: PlayRun) -> Iterator[Block]:
    records = game.finished()
    if not records:
        yield Note("No round has finished yet.")
        return
    yield from _present_plain_sft(game)
    yield from _present_tests(game, records)
    if len(records) > len(game.rounds()) > 1:
        yield _ONE_TRAINING
    yield from map(Note.warning, _list_caveats(game))
    yield from _present_solved(records)
    yield from _note_seen_stories(game)
    yield from _note_written_stories(game)
    yield from _note_closing(game)
    yield from _present_forgetting(records)
    if outcome := game.outcome():
        yield from _present_outcome(outcome, game.submission.source())
        if not game.is_finished():
            yield Note.warning("play has not run to its end, so a rerun may change the submission.")


def game_as_json(game: PlayRun) -> dict[str, Any]:
    def row(arm: Arm, record: Round) -> dict[str, Any]:
        accuracy, seconds = record.valid.accuracy.mean, game.seconds(arm)
        return {"round": arm.label, "valid_accuracy": accuracy, "seconds": seconds, **asdict(record)}

    def rows(kind: ArmKind) -> list[dict[str, Any]]:
        return [row(arm, record) for arm, record in game.finished(kind).items()]

    controls, outcome = rows("control"), game.outcome()
    return {
        "rounds": rows("round"),
        "sft": next(iter(rows("sft")), None),
        "finals": rows("final"),
        "closing": [
            row(arm, record) | {"parents": [parent.label for parent in game.parents()[arm]]}
            for arm, record in game.finished(*CLOSING).items()
        ],
        "control": controls[-1] if controls else None,
        "controls": controls,
        "plain_sft": rows("plain"),
        "caveats": list(_list_caveats(game)),
        "outcome": outcome and asdict(outcome),
        "submitted": (source := game.submission.source()) and asdict(source),
    }


def _name_better(lead: Estimate, first: str, second: str) -> str:
    """`lead` is the model `first` minus the model `second`."""
    better = f"{first}'s" if lead.is_above(0) else f"{second}'s" if lead.is_below(0) else "neither"
    return f"{better} model is clearly better"


def _assess_plain_sft(game: PlayRun) -> Iterator[Note]:
    """Gives every round, from the latest, since the best on valid leads partly by luck."""
    compared, rounds = game.finished("plain"), game.rounds()
    is_wanted = game.run.manifest().stages[STAGE].settings["play"].get("plain_sft")
    if not (compared or is_wanted or game.round(SFT)):
        yield Note("Nothing has been compared with plain SFT, which may do as well. --plain-sft adds that.")
    elif is_wanted and (
        waiting := [str(arm.round) for arm in rounds if arm.round and Arm(arm.round, "plain") not in compared]
    ):
        yield Note.warning(f"For round {', '.join(waiting)}, the comparison with plain SFT has not finished.")
    if (sft := game.round(SFT)) and (arm := _find_last(game)) and (last := game.round(arm)) and last.over_sft:
        yield Note(
            f"The last model, {arm.name}, has trained on {counted(last.all_stories, 'story')}, and on "
            f"{last.all_tokens / sft.all_tokens:.1f} times the tokens of plain SFT on "
            f"{counted(sft.all_stories, 'story')}. Its lead on that model is "
            f"{_describe_leads(last.over_sft, arm, SFT)}."
        )
    for arm, record in reversed(compared.items()):
        leads = _describe_leads(record.leads, Arm(arm.round), arm)
        yield Note(f"Round {arm.round}'s model minus that of plain SFT on as many tokens: {leads}.")
    if (source := game.submission.source()) and _is_plain(game, Arm.of(source.round)):
        yield Note.warning(f"A model of plain SFT did best on valid, so {source.round} answers the test set.")


def _is_plain(game: PlayRun, arm: Arm) -> bool:
    return all(origin.kind in ("sft", "plain") for origin in game.origins(arm))


def _find_last(game: PlayRun) -> Arm | None:
    """Rounds that only fill the time end on a loser, so the last of them would understate the lead."""
    play = game.run.manifest().stages[STAGE].settings["play"]
    tuned = (arm for arm in reversed(game.finished("round", "final")) if arm != UNTOUCHED)
    return next((arm for arm in tuned if not play.get("fill") or arm.round <= play["rounds"]), None)


def _describe_leads(leads: Mapping[str, Estimate], first: Arm, second: Arm) -> str:
    return "; ".join(
        f"{points(lead)} points on {counted(lead.count, f'{_TITLES[test]} question')}, where "
        + _name_better(lead, first.name, second.name)
        for test, lead in leads.items()
    )


def _present_plain_sft(game: PlayRun) -> Iterator[Block]:
    ours, compared = game.finished("round", "final", *CLOSING), game.finished("plain")
    if sft := game.round(SFT):
        note = "Each model minus sft, in points, paired by story. Tokens add up one epoch of each training."
        rows = [
            (arm, record.all_tokens, sft, record.over_sft)
            for arm, record in ours.items()
            if record.over_sft and not _is_plain(game, arm)
        ]
        yield from _tabulate_leads("sft", note, rows)
    note = "Each round's model minus plain SFT's, in points, paired by story. Tokens are one epoch's."
    rows = [(own := Arm(arm.round), ours[own].tokens, plain, plain.leads) for arm, plain in compared.items()]
    yield from _tabulate_leads("plain_sft", note, rows)


def _tabulate_leads(
    name: str, note: str, rows: Sequence[tuple[Arm, int, Round, Mapping[str, Estimate]]]
) -> list[Block]:
    """Each row has an arm, its tokens, the record of plain SFT, and the arm's leads on it."""
    tests = [test for test in _TITLES if any(test in leads for *_, leads in rows)]
    columns = (Column(test, "points", _TITLES[test].capitalize()) for test in tests)
    grid = Grid(name, ("round", "tokens", Column("plain_tokens", "count", "Plain SFT's"), *columns))
    for arm, tokens, plain, leads in rows:
        grid.add(str(arm.label), tokens or None, plain.tokens, *map(leads.get, tests))
    return grid.unless_empty(Note(note))


def _note_seen_stories(game: PlayRun) -> Iterator[Note]:
    for number, record in enumerate(game.rounds().values()):
        if not (seen := record.seen_stories):
            continue
        if seen < (searched := len(game.folder(Arm(number)).results)):
            yield Note(
                f"Round {number}'s hardness figures leave out {seen:,} of its {searched:,} stories, which "
                "its target had been trained on."
            )
        else:
            yield Note(
                f"Round {number} has no hardness figure, since its target had been trained on every story "
                "that it searched. A new game divides its stories among the rounds that --rounds asks for."
            )


def _note_written_stories(game: PlayRun) -> Iterator[Note]:
    for arm, record in game.rounds().items():
        if record.written_stories:
            fate = (
                "It did not beat the earlier rounds on valid, so no later round uses them."
                if game.has_lost_with_written(arm.round)
                else "It beat the earlier rounds on valid, so they stay."
            )
            yield Note(
                f"Round {arm.round} had {counted(record.written_stories, 'model-written story')}. {fate}"
            )


def _note_closing(game: PlayRun) -> Iterator[Note]:
    for arm in game.finished(*CLOSING):
        parents = " and ".join(parent.name for parent in game.parents()[arm])
        if arm.kind == "stretch":
            yield Note(f"{arm.name} is {parents} after one more epoch, on published-style questions alone.")
        else:
            yield Note(f"{arm.name} is the mean of the weights of {parents}.")
    if game.finished(*CLOSING):
        yield Note("These were made from the best models on valid, so luck raises their figures there.")


def _list_caveats(game: PlayRun) -> Iterator[str]:
    if unverified := sum(record.unverified for record in game.rounds().values()):
        yield f"No trusted judge verified {unverified:,} of the rounds' hardest items."
    stage = game.run.manifest().stages[STAGE]
    if stage.settings["train"].get("trust_script"):
        yield "With train.trust_script, nothing has shown which data and model the training script used."
    yield from _list_unequal_trainings(game)
    for arm in game.finished("plain"):
        if differences := "; ".join(game.describe_differences(arm)):
            yield f"Plain SFT was not trained as round {arm.round} was: {differences}."
    for workflow in outcome.failed if (outcome := game.outcome()) else ():
        yield (
            f"The workflow {workflow} failed, and was not chosen: most valid or test questions fell back to "
            "direct, as no sample gave an answer."
        )
    is_cloze = stage.fixed["target.scoring"] == "cloze"
    for arm in game.finished("control"):
        if is_cloze and not game.folder(arm).training.read_report().has_shared_rows:
            yield f"Under cloze, stock rows hold no distractor, so {arm.name} tests only the questions."
        if differences := "; ".join(game.describe_differences(arm)):
            yield f"The control differs from round {arm.round} in more than the search: {differences}."


def _list_unequal_trainings(game: PlayRun) -> Iterator[str]:
    contenders, last = game.contenders(), _find_last(game)
    most = max((record.all_stories for record in contenders.values()), default=0)
    source = game.submission.own_source()
    for arm in dict.fromkeys((SFT, Arm.of(source.round) if source else SFT)):
        if arm in contenders and 0 < (stories := contenders[arm].all_stories) < most:
            role = "Plain SFT" if arm == SFT else f"The submitted model, {arm.name},"
            yield f"{role} has trained on only {stories:,} of the {most:,} stories that another model has."
    if last and SFT in contenders and (differences := "; ".join(game.describe_trainers(last, SFT))):
        yield f"sft was not trained as {last.name} was: {differences}."


def _present_tests(game: PlayRun, records: dict[Arm, Round]) -> Iterator[Block]:
    valid, winner = records[UNTOUCHED].valid, game.winner()
    yield Note(f"Valid: {_describe_test(valid.accuracy, valid.chance)} Intervals are by story.")
    trained = Column("trained_on", "count", "Trained on")
    grid = Grid("valid", ("round", trained, "accuracy", _GAIN, "seconds"), chance=valid.chance)
    for arm, record in records.items():
        cells = (record.questions, record.valid.accuracy, record.gain, game.seconds(arm))
        grid.add(str(arm.label), *cells, strong=arm == winner)
    yield grid
    for arm, record in records.items():
        if lead := record.gain_over:
            yield Note(f"Round {arm.round} minus its control, with unsearched items: {points(lead)} points.")
    for test, title in ((SHORTCUT_PROOF, "Shortcut-proof, about the valid stories"), (TRANSFER, "Transfer")):
        if scores := {arm: record.tests[test] for arm, record in records.items() if test in record.tests}:
            first = next(iter(scores.values()))
            yield Note(f"{title}: {_describe_test(first.accuracy, first.chance)}")
            rows = ((str(arm.label), score.accuracy) for arm, score in scores.items())
            yield Grid(test, ("round", "accuracy"), rows, chance=first.chance)


def _describe_test(accuracy: Estimate, chance: float | None) -> str:
    questions, stories = counted(accuracy.count, "question"), counted(accuracy.stories, "story")
    return f"{questions}, {stories}, chance {chance or 0:.1%}."


def _present_solved(records: dict[Arm, Round]) -> list[Block]:
    after = Column("after", "share", "Solved after (95%)")
    grid = Grid("solved", ("round", "count", "chance", Column("before", "share"), after))
    for arm, record in records.items():
        if solved := record.solved:
            accuracy = solved.accuracy
            grid.add(str(arm.label), accuracy.count, solved.chance, record.solved_before, accuracy)
    note = Note(
        "Each round's hardest items, about stories that were new to its target. The new model was tuned on "
        "those stories, so what it solves shows fit, and not skill."
    )
    return grid.unless_empty(note)


def _present_forgetting(records: dict[Arm, Round]) -> Iterator[Block]:
    if first := records[UNTOUCHED].forgetting:
        yield Note(
            f"Forgetting: {counted(first.accuracy.count, 'question')}, chance {first.chance or 0:.1%}. "
            "Intervals are by question."
        )
        grid = Grid("forgetting", ("round", "accuracy", _GAIN), chance=first.chance)
        for arm, record in records.items():
            if record.forgetting:
                grid.add(str(arm.label), record.forgetting.accuracy, record.forgetting_change)
        yield grid


def _present_outcome(outcome: Outcome, source: SubmissionSource | None) -> Iterator[Block]:
    yield Note(outcome.stopped)
    columns = (Column("file", heading="Submission"), Column("accuracy", "share", "Valid accuracy (95%)"))
    fell_back = [Column(f"{test}_fallbacks", "count", f"Fell back, of {test}") for test in ("valid", "test")]
    grid = Grid("submissions", (*columns, *fell_back) if outcome.test_fallbacks else columns)
    for workflow, row in outcome.workflows.items():
        counts = (row.fallbacks, outcome.test_fallbacks.get(workflow)) if outcome.test_fallbacks else ()
        grid.add(f"test-{workflow}.json", row.accuracy, *counts)
    yield grid
    if outcome.by_type:
        chosen = ", ".join(f"{workflow} for {kind}" for kind, workflow in outcome.by_type.items())
        yield Note(f"by-type uses {chosen}. Each valid story is scored as the other stories would choose.")
    number = source.round if source else outcome.best_round
    if number != outcome.best_round:
        yield Note(
            f"Those are {Arm.of(outcome.best_round).name}'s. An earlier submission did better, and stands."
        )
    model = f"round {number}" if isinstance(number, int) else number
    yield Note(
        f"test.json is {model} with {source.workflow if source else outcome.best_workflow}. Both were "
        "chosen on valid, so its valid accuracy runs high; publish the test score."
    )
