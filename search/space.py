"""Questions and distractors as a space for A*.

A node is a question and the distractors chosen so far. Its cost is the target's accuracy on it, and its
heuristic is how far the open slots could lower that. Both are logarithms, since the accuracies that matter
can be too small to survive a subtraction from 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from explore.search.drafts import Draft, Picks
from explore.search.evidence import Evidence, log_accuracy
from explore.search.examiner import Ask, Examiner
from explore.search.outlook import Mood, Outlook, hopeful
from explore.search.quotas import Quota

# A later probe repeats a few strong distractors, which ties its scale to the earlier ones.
_ANCHORS = 3


class Node(msgspec.Struct, frozen=True):
    """`barred` are the distractors that this branch has passed over. It holds for as long as the question has
    had `prompts` prompts. A `parent` has further branches that wait until this one has come up.
    """

    lane: int
    draft: Draft
    prompts: int
    chosen: Picks = ()
    barred: frozenset[int] = frozenset()
    parent: "Node | None" = None


@dataclass(frozen=True)
class Effort:
    """What an item must withstand to come out as a goal.

    Its rivals are taken to be `hope` standard deviations harder than they look; with None, only what has
    been measured competes. Each of its distractors must have been measured `probes` times, and the whole
    item scored in `orders` orders.
    """

    hope: float | None
    probes: int
    orders: int


def first_probe(examiner: Examiner, draft: Draft) -> Ask:
    """Enough distractors for one item are certain to be in it."""
    return examiner.shuffled(draft, draft.probe([*draft.first_fill, *range(len(draft.pool))]), "probe")


class ItemSpace:
    """One pass of the search. Each quota is a lane, and is wanted until `take` has filled it."""

    def __init__(
        self, examiner: Examiner, evidence: Evidence, quotas: Sequence[Quota], effort: Effort
    ) -> None:
        self._examiner, self._evidence, self._quotas, self._effort = examiner, evidence, quotas, effort
        self._open = [quota.count for quota in quotas]
        self._mood = Mood.of(evidence, effort.hope)
        self._taken: set[Draft] = set()
        self._outlooks: dict[Draft, Outlook] = {}
        self._unasked: dict[int, float] = {}

    def starts(self) -> list[Node]:
        return [
            node
            for lane, quota in enumerate(self._quotas)
            for draft in reversed(quota.drafts)
            if self._effort.hope is not None or self._is_asked(draft)
            for node in self._starts_of(lane, draft)
        ]

    def take(self, goal: Node) -> None:
        self._open[goal.lane] -= 1
        self._taken.add(goal.draft)

    def cost(self, node: Node) -> float:
        return log_accuracy(self._outlook(node.draft).log_odds(node.chosen)) if node.chosen else 0.0

    def heuristic(self, node: Node) -> float:
        if not node.prompts:
            return log_accuracy(self._unasked_log_odds(node.lane))
        if self.is_goal(node):
            return 0.0
        outlook = self._outlook(node.draft)
        picks = outlook.best_fill(node.chosen, node.barred)
        return log_accuracy(outlook.log_odds_if_new(picks)) - self.cost(node) if picks else math.inf

    def lane(self, node: Node) -> int:
        return node.lane

    def is_open(self, lane: int) -> bool:
        return self._open[lane] > 0

    def is_wanted(self, node: Node) -> bool:
        return node.draft not in self._taken and node.prompts == self._evidence.of(node.draft).prompts

    def is_goal(self, node: Node) -> bool:
        return len(node.chosen) == node.draft.slots

    def children(self, node: Node) -> list[Node]:
        """The branch's best item. Where options interact, its others may do better than their odds say, so
        they follow as branches that each pass over one of that item's distractors, the weakest first."""
        best = self._best_fill(node)
        if not best:
            return []
        children = [Node(node.lane, node.draft, node.prompts, best)]
        if self._mood.interaction:
            children[:0] = self._branch(node, len(best))
            if node.parent:
                children[:0] = self._branch(node.parent, len(node.chosen))
        return children

    def needs_measuring(self, node: Node) -> bool:
        findings = self._evidence.of(node.draft)
        if self.is_goal(node):
            return len(findings.scored.get(tuple(sorted(node.chosen)), ())) < self._effort.orders
        counts, probes = findings.counts, self._effort.probes
        return not node.prompts or any(counts[at] < probes for at in self._best_fill(node))

    async def measure(self, nodes: Sequence[Node]) -> list[Node]:
        """A prompt changes the estimate of every item of its question, so that question starts again."""
        firsts: dict[Draft, Node] = {}
        for node in nodes:
            firsts.setdefault(node.draft, node)
        nodes = list(firsts.values())[: self._examiner.left]
        self._evidence.add(await self._examiner.put([self._ask(node) for node in nodes]))
        self._mood = Mood.of(self._evidence, self._effort.hope)
        for node in nodes:
            self._outlooks.pop(node.draft, None)
            self._unasked.pop(node.lane, None)
        return [start for node in nodes for start in self._starts_of(node.lane, node.draft)]

    def _starts_of(self, lane: int, draft: Draft) -> list[Node]:
        """The question, and its hardest scored item, which may be harder than its odds suggest."""
        findings = self._evidence.of(draft)
        starts = [Node(lane, draft, findings.prompts)]
        if findings.scored and self._mood.interaction:
            hardest = max(findings.scored, key=self._outlook(draft).log_odds)
            starts.append(Node(lane, draft, findings.prompts, hardest))
        return starts

    def _branch(self, parent: Node, before: int) -> list[Node]:
        """The next that can be filled, of those which leave the parent's best item at an earlier place."""
        best = self._best_fill(parent)
        for at in reversed(range(len(parent.chosen), before)):
            node = Node(
                parent.lane, parent.draft, parent.prompts, best[:at], parent.barred | {best[at]}, parent
            )
            if self._best_fill(node):
                return [node]
        return []

    def _ask(self, node: Node) -> Ask:
        draft, findings = node.draft, self._evidence.of(node.draft)
        if not node.prompts:
            return first_probe(self._examiner, draft)
        if self.is_goal(node):
            return self._examiner.shuffled(draft, node.chosen, "score")
        needed = [at for at in self._best_fill(node) if findings.counts[at] < self._effort.probes]
        anchors = findings.strongest()[:_ANCHORS]
        preferred = [*needed, *anchors, *findings.unmeasured(), *self._outlook(draft).ranking]
        return self._examiner.shuffled(draft, draft.probe(preferred), "probe")

    def _is_asked(self, draft: Draft) -> bool:
        return self._evidence.of(draft).prompts > 0

    def _best_fill(self, node: Node) -> Picks:
        return self._outlook(node.draft).best_fill(node.chosen, node.barred)

    def _outlook(self, draft: Draft) -> Outlook:
        if draft not in self._outlooks:
            self._outlooks[draft] = Outlook(draft, self._evidence.of(draft), self._mood)
        return self._outlooks[draft]

    def _unasked_log_odds(self, lane: int) -> float:
        """A question that has never been put is judged by those of its quota that have."""
        if lane not in self._unasked:
            outlooks = map(self._outlook, filter(self._is_asked, self._quotas[lane].drafts))
            peers = [outlook.log_odds(picks) for outlook in outlooks if (picks := outlook.best_fill())]
            self._unasked[lane] = hopeful(peers, self._effort.hope or 0) if peers else math.inf
        return self._unasked[lane]
