"""How hard a story's best items were at points along the way, for the report."""

from collections.abc import Sequence
from statistics import fmean

from explore.questions.choices import p_correct_of
from explore.runs.records import BudgetPoint
from explore.search.estimates import OddsModel
from explore.search.objective import QueryResult
from explore.search.quotas import Quota, in_turns
from explore.search.strategies import hardest_estimated

SHARES = (0.25, 0.5, 0.75, 1.0)


def budget_curve(replies: Sequence[QueryResult], quotas: Sequence[Quota]) -> tuple[BudgetPoint, ...]:
    """Items are chosen from the replies so far, and valued from them all."""
    searching = [reply for reply in replies if reply.query.purpose != "ordinary"]
    if not searching:
        return ()
    odds_model, seen, found = OddsModel(in_turns(quotas)), 0, []
    for share in SHARES:
        prompts = round(share * len(searching))
        odds_model.add(searching[seen:prompts])
        seen = prompts
        found.append((share, prompts, hardest_estimated(odds_model, quotas)))
    return tuple(
        BudgetPoint(
            share,
            prompts,
            len(selections),
            fmean(p_correct_of(odds_model.of(each.candidate).odds(), each.picks) for each in selections),
            sum(reply.score.tokens for reply in searching[:prompts]),
            fmean(1 / (selection.candidate.slots + 1) for selection in selections),
        )
        for share, prompts, selections in found
    )
