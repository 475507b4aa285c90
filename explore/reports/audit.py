"""What an audit found about shortcuts, and how other models do on a run's items."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from explore.audit.items import group_by_type
from explore.audit.model_checks import CarryOver, Compared
from explore.audit.solvers import (
    ALLOWANCE,
    BY_POSITION,
    FEWEST_ITEMS,
    FEWEST_STORIES,
    LEARNED_WITH_STORY,
    NAMED_IN_STORY,
    QUESTION_BLIND,
    STEP_BLIND,
    SolverResult,
)
from explore.audit.stage import Audit
from explore.core.stats import ClusteredMean
from explore.reports.blocks import Block, Cell, Column, Grid, Note, counted, percent, points
from explore.reports.summary import ALL

_MARGIN = f"{100 * ALLOWANCE:.0f} points"
# Where a solver could still be this far above chance, finding nothing shows little.
_WIDEST_DOUBT = 0.15


def assess_audit(audit: Audit) -> Iterator[Note]:
    tried = [*audit.attempts, *audit.withheld]
    shortcuts = _pick_best(result for result in tried if result.is_shortcut)
    yield from (_warn_of_lead(result, "has") for result in shortcuts.values())
    rest = [result for result in tried if result.type not in shortcuts]
    suspects = _pick_best(result for result in rest if result.accuracy.is_above(result.chance + ALLOWANCE))
    for result in suspects.values():
        yield _warn_of_lead(result, "may have", " Among so many solvers, that could be luck.")
    if clear := [result for result in rest if result.type not in suspects]:
        yield _note_no_shortcut(clear, "the other types" if shortcuts or suspects else "any type")
    for letter in (letter for letter in audit.letters if letter.is_shortcut):
        yield Note.warning(
            f"The answer is {letter.solver} in {percent(letter.accuracy)} of the {letter.accuracy.count:,} "
            f"items that offer it, where chance is {letter.chance:.1%}."
        )
    if count := round(sum(twins.of_answer.mean * twins.of_answer.count for twins in audit.twins)):
        yield Note.warning(
            f"In {count:,} of {audit.examined:,} items, a distractor shares most of the answer's words."
        )
    if audit.carry_over:
        yield Note(_describe_carry_over(audit.carry_over))


def present_audit(audit: Audit) -> Iterator[Block]:
    part = "all" if audit.examined == audit.items else f"a random {audit.examined:,} of the"
    yield Note.quiet(
        f"Examined {part} {counted(audit.items, 'item')}, from {counted(audit.stories, 'story')}. For each "
        "type, the table has the best rule without the story, the best without the question, any that "
        "ignore a composed question's steps, and each learned solver. Those learn only from other stories' "
        f"items, given {FEWEST_ITEMS} from {FEWEST_STORIES} stories. A solver in bold is a shortcut: more "
        f"than {_MARGIN} above chance, beyond luck."
    )
    yield _tabulate_solvers(audit)
    if not audit.withheld:
        yield Note.quiet(
            "The target has not been asked without the story. The audit command does that, given a target."
        )
    share = Column("share", "share", "Is the answer (95%)")
    letters = Grid("answer_letters", ("letter", "count", "chance", share))
    for letter in audit.letters:
        letters.add(letter.solver, *_cells_of(letter), strong=letter.is_shortcut)
    yield from letters.unless_empty(
        Note.quiet("How often each letter is the answer, among the items that offer it:")
    )
    yield Note.quiet("Items with two options that are the same, or that share 60% of their words:")
    headings = {"duplicate": "The same", "near": "Nearly", "of_answer": "One is the answer"}
    shares = (Column(key, "share", heading) for key, heading in headings.items())
    rows = ((row.type, row.duplicate.count, row.duplicate, row.near, row.of_answer) for row in audit.twins)
    yield Grid("duplicates", ("type", "count", *shares), rows)
    if examples := [example for twins in audit.twins for example in twins.examples]:
        yield Note.quiet(f"Answers with a twin include {', '.join(examples)}.")
    if carry_over := audit.carry_over:
        grid = Grid("carry_over", ("model", "items", "count", "chance", "accuracy"))
        for gap in (carry_over.target, carry_over.second):
            grid.add(gap.model, "unsearched", gap.unsearched.count, carry_over.chances[0], gap.unsearched)
            grid.add(gap.model, "hard", gap.hard.count, carry_over.chances[1], gap.hard)
        yield grid


def present_models(models: Sequence[Compared]) -> Iterator[Block]:
    yield Note.quiet(
        "On the kept items. Differences are paired, with intervals by story. The items were chosen against "
        "the target, so they are no fair test of it against the others."
    )
    yield _tabulate_models(models)
    if not (carry_overs := [model.carry_over for model in models if model.carry_over]):
        yield Note(
            "This run scored no unsearched items, so it cannot show what carries over. A new search can."
        )
        return
    easy, hard = carry_overs[0].chances
    chances = f"Chance is {easy:.1%} on the unsearched items, and {hard:.1%} on the kept ones."
    yield Note.quiet(f"{chances} The points allow for that.")
    shares = (Column("unsearched", "share"), Column("kept", "share"))
    gaps = (carry_overs[0].target, *(carry_over.second for carry_over in carry_overs))
    rows = ((gap.model, gap.unsearched, gap.hard, gap.change) for gap in gaps)
    yield Grid("carried", ("model", *shares, Column("change", "points", "Points (95%)")), rows)
    yield from (Note(_describe_carry_over(carry_over)) for carry_over in carry_overs)


def _tabulate_solvers(audit: Audit) -> Grid:
    learned = [result for result in audit.attempts if result.solver.startswith("learned")]
    rules = [result for result in audit.attempts if result not in learned]
    shown: list[SolverResult] = []
    for lack in ("story", "question"):
        shown += _pick_best(rule for rule in rules if _name_lack(rule) == lack).values()
    shown += [*(rule for rule in rules if rule.solver in STEP_BLIND), *learned, *audit.withheld]
    types = [result.type for result in shown]
    grid = Grid("solvers", ("type", "solver", "without", "count", "chance", "accuracy"))
    for result in sorted(shown, key=lambda result: types.index(result.type)):
        grid.add(
            result.type, result.solver, _name_lack(result), *_cells_of(result), strong=result.is_shortcut
        )
    return grid


def _cells_of(result: SolverResult) -> tuple[Cell, ...]:
    return result.accuracy.count, result.chance, result.accuracy


def _pick_best(results: Iterable[SolverResult]) -> dict[str, SolverResult]:
    best: dict[str, SolverResult] = {}
    for result in results:
        if result.type not in best or result.lead.mean > best[result.type].lead.mean:
            best[result.type] = result
    return best


def _name_lack(result: SolverResult) -> str:
    if result.solver in STEP_BLIND:
        return "steps"
    return "question" if result.solver in (*QUESTION_BLIND, *BY_POSITION, LEARNED_WITH_STORY) else "story"


def _warn_of_lead(result: SolverResult, verb: str, more: str = "") -> Note:
    return Note.warning(
        f"{result.type} {verb} a shortcut. Without the {_name_lack(result)}, the solver "
        f"'{result.solver}' gets {percent(result.accuracy)} of {result.accuracy.count:,} right, "
        f"where chance is {result.chance:.1%}.{more}"
    )


def _note_no_shortcut(tried: list[SolverResult], where: str) -> Note:
    best = _pick_best(result for result in tried if result.type != NAMED_IN_STORY).values()
    doubt = max((result.accuracy.interval or (0, 1))[1] - result.chance for result in best)
    count = counted(sum(result.accuracy.count for result in best), "item")
    claim = f"No blind solver is clearly more than {_MARGIN} above chance on {where}"
    taught = {result.type for result in tried if result.solver.startswith("learned")}
    more = "" if len(taught) == len(best) else " Some types have too few for the learned solvers."
    if doubt > _WIDEST_DOUBT:
        return Note.warning(f"{claim}, but {count} cannot rule out a lead of {100 * doubt:.0f} points.{more}")
    return Note(f"{claim}, over {count}.{more}")


def _describe_carry_over(carry_over: CarryOver) -> str:
    second, carried = carry_over.second, carry_over.carried
    drops = (
        f"From unsearched to hard items, the target's accuracy moves by {points(carry_over.target.change)} "
        f"points, and that of {second.model} by {points(second.change)}, on {second.hard.count:,} items."
    )
    if not second.unsearched.is_above(carry_over.chances[0]):
        return (
            f"{drops} That model is not clearly above chance on unsearched items, so it has little to lose."
        )
    if carried is None or carried.interval is None:
        return f"{drops} The target's loss is too uncertain to say what share carries over."
    low, high = (f"{100 * end:.0f}" for end in carried.interval)
    share = f"{carried.mean:.0%} ({low} to {high})"
    if not carried.is_above(0):
        return f"{drops} So no hardness clearly carries over. Its share is {share}."
    return f"{drops} So {share} of the hardness carries over."


def _tabulate_models(models: Sequence[Compared]) -> Grid:
    """Each model is set against the target, and the later ones against the first of the others too."""
    bases = dict(zip(("less_target", "less_first"), models[:-1], strict=False))
    columns = (Column(key, "points", f"Less {base.name}") for key, base in bases.items())
    grid = Grid("models", ("type", "model", "count", "chance", "accuracy", *columns))
    items = list(models[0].marks)
    for kind, group in ({ALL: items} | group_by_type(items)).items():
        chance = fmean(1 / len(item.options) for item in group)
        for at, model in enumerate(models):
            accuracy = ClusteredMean((item.story, model.marks[item]) for item in group).share()
            leads: list[Cell] = [None] * len(bases)
            for place, base in enumerate(models[: min(at, len(bases))]):
                differences = ((item.story, model.marks[item] - base.marks[item]) for item in group)
                leads[place] = ClusteredMean(differences).difference()
            grid.add(kind, model.name, len(group), chance, accuracy, *leads, strong=kind == ALL)
    return grid
