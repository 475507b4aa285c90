"""An audit as findings and tables.

Several models on one run's items.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from statistics import fmean

from explore.audit.comparison import Compared
from explore.audit.items import AuditItem, by_type
from explore.audit.model_checks import CarryOver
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
from explore.core.stats import ClusteredMean, Estimate
from explore.reports.blocks import (
    ACCURACY,
    CHANCE,
    COUNT,
    TYPE,
    Block,
    Column,
    Grid,
    Note,
    counted,
    percent,
    points,
)
from explore.reports.summary import ALL

_SOLVER = Column("solver", "Solver")
_MARGIN = f"{100 * ALLOWANCE:.0f} points"
# Where a solver could still be this far above chance, finding nothing shows little.
_WIDEST_DOUBT = 0.15


def audit_findings(audit: Audit) -> Iterator[Note]:
    tried = [*audit.attempts, *audit.withheld]
    shortcuts = _best(each for each in tried if each.is_shortcut)
    yield from (_lead(each, "has") for each in shortcuts)
    rest = [each for each in tried if each.type not in {found.type for found in shortcuts}]
    suspects = _best(each for each in rest if each.accuracy.is_above(each.chance + ALLOWANCE))
    yield from (_lead(each, "may have", " Among so many solvers, that could be luck.") for each in suspects)
    if clear := [each for each in rest if each.type not in {found.type for found in suspects}]:
        yield _no_shortcut(clear, "the other types" if shortcuts or suspects else "any type")
    for each in (each for each in audit.letters if each.is_shortcut):
        yield Note(
            f"The answer is {each.solver} in {percent(each.accuracy)} of the {each.accuracy.count:,} items "
            f"that offer it, where chance is {each.chance:.1%}.",
            "warning",
        )
    if twins := round(sum(each.of_answer.mean * each.of_answer.count for each in audit.twins)):
        yield Note(
            f"In {twins:,} of {audit.examined:,} items, a distractor shares most of the answer's words.",
            "warning",
        )
    if audit.carry_over:
        yield Note(carried_text(audit.carry_over))


def audit_blocks(audit: Audit) -> Iterator[Block]:
    part = "all" if audit.examined == audit.items else f"a random {audit.examined:,} of the"
    yield Note(
        f"Examined {part} {counted(audit.items, 'item')}, from {counted(audit.stories, 'story')}. For each "
        "type, the table has the best rule without the story, the best without the question, any that "
        "ignore a composed question's steps, and each learned solver. Those learn only from other stories' "
        f"items, given {FEWEST_ITEMS} from {FEWEST_STORIES} stories. A solver in bold is a shortcut: more "
        f"than {_MARGIN} above chance, beyond luck.",
        "quiet",
    )
    learned = [each for each in audit.attempts if each.solver.startswith("learned")]
    rules = [each for each in audit.attempts if each not in learned]
    best = (_best(each for each in rules if _lacks(each) == lacks) for lacks in ("story", "question"))
    step_blind = (each for each in rules if each.solver in STEP_BLIND)
    shown = [*chain.from_iterable(best), *step_blind, *learned, *audit.withheld]
    grid = Grid("solvers", (TYPE, _SOLVER, Column("without", "Without"), COUNT, CHANCE, ACCURACY))
    for kind in dict.fromkeys(each.type for each in shown):
        for each in (each for each in shown if each.type == kind):
            figures = (each.accuracy.count, each.chance, each.accuracy)
            grid.add(kind, each.solver, _lacks(each), *figures, strong=each.is_shortcut)
    yield grid
    if not audit.withheld:
        yield Note(
            "The target has not been asked without the story. The audit command does that, given a target.",
            "quiet",
        )
    yield from _letters(audit)
    yield from _twins(audit)
    if audit.carry_over:
        yield _carry_over(audit.carry_over)


def _best(attempts: Iterable[SolverResult]) -> list[SolverResult]:
    listed = list(attempts)
    order = list(dict.fromkeys(each.type for each in listed))
    by_type = groupby(sorted(listed, key=lambda each: order.index(each.type)), key=lambda each: each.type)
    return [max(group, key=lambda each: each.lead.mean) for _, group in by_type]


def _lacks(attempt: SolverResult) -> str:
    if attempt.solver in STEP_BLIND:
        return "steps"
    return "question" if attempt.solver in (*QUESTION_BLIND, *BY_POSITION, LEARNED_WITH_STORY) else "story"


def _lead(attempt: SolverResult, verb: str, more: str = "") -> Note:
    return Note(
        f"{attempt.type} {verb} a shortcut. Without the {_lacks(attempt)}, the solver "
        f"'{attempt.solver}' gets {percent(attempt.accuracy)} of {attempt.accuracy.count:,} right, "
        f"where chance is {attempt.chance:.1%}.{more}",
        "warning",
    )


def _no_shortcut(tried: list[SolverResult], where: str) -> Note:
    best = _best(each for each in tried if each.type != NAMED_IN_STORY)
    doubt = max((each.accuracy.interval or (0, 1))[1] - each.chance for each in best)
    count = counted(sum(each.accuracy.count for each in best), "item")
    found = f"No blind solver is clearly more than {_MARGIN} above chance on {where}"
    taught = {each.type for each in tried if each.solver.startswith("learned")}
    untaught = "" if len(taught) == len(best) else " Some types have too few for the learned solvers."
    if doubt > _WIDEST_DOUBT:
        return Note(
            f"{found}, but {count} cannot rule out a lead of {100 * doubt:.0f} points.{untaught}", "warning"
        )
    return Note(f"{found}, over {count}.{untaught}")


def carried_text(carry_over: CarryOver) -> str:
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
    low, high = (f"{100 * each:.0f}" for each in carried.interval)
    share = f"{carried.mean:.0%} ({low} to {high})"
    if not carried.is_above(0):
        return f"{drops} So no hardness clearly carries over. Its share is {share}."
    return f"{drops} So {share} of the hardness carries over."


def _letters(audit: Audit) -> Iterator[Block]:
    if audit.letters:
        yield Note("How often each letter is the answer, among the items that offer it:", "quiet")
        grid = Grid(
            "answer_letters",
            (Column("letter", "Letter"), COUNT, CHANCE, Column("share", "Is the answer (95%)", "share")),
        )
        for each in audit.letters:
            grid.add(each.solver, each.accuracy.count, each.chance, each.accuracy, strong=each.is_shortcut)
        yield grid


def _twins(audit: Audit) -> Iterator[Block]:
    yield Note("Items with two options that are the same, or that share 60% of their words:", "quiet")
    shares = (("duplicate", "The same"), ("near", "Nearly"), ("of_answer", "One is the answer"))
    grid = Grid("duplicates", (TYPE, COUNT, *(Column(key, heading, "share") for key, heading in shares)))
    for each in audit.twins:
        grid.add(each.type, each.duplicate.count, each.duplicate, each.near, each.of_answer)
    yield grid
    if examples := [example for each in audit.twins for example in each.examples]:
        yield Note(f"Answers with a twin include {', '.join(examples)}.", "quiet")


def _carry_over(carry_over: CarryOver) -> Grid:
    grid = Grid("carry_over", (Column("model", "Model"), Column("items", "Items"), COUNT, CHANCE, ACCURACY))
    for gap in (carry_over.target, carry_over.second):
        for name, chance, accuracy in zip(
            ("unsearched", "hard"), carry_over.chances, (gap.unsearched, gap.hard), strict=True
        ):
            grid.add(gap.model, name, accuracy.count, chance, accuracy)
    return grid


_MODEL = Column("model", "Model")


def model_blocks(models: Sequence[Compared]) -> Iterator[Block]:
    yield Note(
        "On the kept items. Differences are paired, with intervals by story. The items were chosen against "
        "the target, so they are no fair test of it against the others.",
        "quiet",
    )
    yield _by_type(models)
    carry_overs = [each.carry_over for each in models if each.carry_over]
    if carry_overs:
        shares = (Column("unsearched", "Unsearched (95%)", "share"), Column("kept", "Kept (95%)", "share"))
        grid = Grid("carried", (_MODEL, *shares, Column("change", "Points (95%)", "points")))
        for gap in (carry_overs[0].target, *(each.second for each in carry_overs)):
            grid.add(gap.model, gap.unsearched, gap.hard, gap.change)
        easy, hard = carry_overs[0].chances
        chances = f"Chance is {easy:.1%} on the unsearched items, and {hard:.1%} on the kept ones."
        yield Note(f"{chances} The points allow for that.", "quiet")
        yield grid
        yield from (Note(carried_text(each)) for each in carry_overs)
    else:
        yield Note(
            "This run scored no unsearched items, so it cannot show what carries over. A new search can."
        )


def _by_type(models: Sequence[Compared]) -> Grid:
    """Each is set against the target, and the later ones against the first of the others too."""
    bases = models[: min(2, len(models) - 1)]
    leads = (
        Column(key, f"Less {each.name}", "points")
        for key, each in zip(("less_target", "less_first"), bases, strict=False)
    )
    grid, items = Grid("models", (TYPE, _MODEL, COUNT, CHANCE, ACCURACY, *leads)), list(models[0].marks)
    for kind, group in ({ALL: items} | by_type(items)).items():
        chance = fmean(1 / len(each.options) for each in group)
        for at, model in enumerate(models):
            accuracy = ClusteredMean((each.story, model.marks[each]) for each in group).share()
            differences = (
                _comparison_lead(model, base, group) if at > place else None
                for place, base in enumerate(bases)
            )
            grid.add(kind, model.name, len(group), chance, accuracy, *differences, strong=kind == ALL)
    return grid


def _comparison_lead(model: Compared, base: Compared, items: Sequence[AuditItem]) -> Estimate:
    return ClusteredMean((each.story, model.marks[each] - base.marks[each]) for each in items).difference()
