"""How hard a story's best items were at points along the way, for the report."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from explore.runs.records import Milestone
from explore.search.baselines import strongest_finds
from explore.search.evidence import Evidence, letter_bias
from explore.search.examiner import Reply
from explore.search.quotas import Quota

SHARES = (0.25, 0.5, 0.75, 1.0)


def milestones_of(replies: Sequence[Reply], quotas: Sequence[Quota], items: int) -> tuple[Milestone, ...]:
    """Items are chosen from the replies so far, and valued from them all. A point that cannot yet fill every
    quota is left out."""
    searching = [reply for reply in replies if reply.ask.purpose != "ordinary"]
    if not searching:
        return ()
    [(most_asked, _)] = Counter(reply.ask.draft for reply in searching).most_common(1)
    is_exact = Evidence([reply for reply in searching if reply.ask.draft is most_asked]).is_exact
    evidence = Evidence(bias=() if is_exact else letter_bias(searching))
    seen, found = 0, []
    for share in SHARES:
        prompts = round(share * len(searching))
        evidence.add(searching[seen:prompts])
        seen = prompts
        found.append((share, prompts, strongest_finds(evidence, quotas)))
    return tuple(
        Milestone(share, prompts, items, fmean(evidence.p_correct(find.draft, find.picks) for find in finds))
        for share, prompts, finds in found
        if finds and len(finds) == items
    )
