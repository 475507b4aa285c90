"""Solvers that learn from the items of other stories, without the story or without the question."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from explore.audit.items import AuditItem
from explore.audit.rule_solvers import LEARNED_WITH_STORY
from explore.questions.features import OF_OPTIONS, WITH_QUESTION, WITH_STORY, Floats, Measure, Options
from explore.questions.references import AnchorKind

_FOLDS = 5


def learned_scores(items: Sequence[AuditItem], options: Sequence[Options]) -> dict[str, list[Floats]]:
    """Each item is scored by a model that saw no item of its story."""
    form, asked, told = (_form(options, measures) for measures in (OF_OPTIONS, WITH_QUESTION, WITH_STORY))
    scenarios = np.repeat(list(map(_times, options)), [len(item.texts) for item in options], axis=0)
    words = FeatureHasher(2**16, input_type="string").transform(
        tokens for item in options for tokens in item.claims
    )
    trees = HistGradientBoostingClassifier(
        max_iter=40, max_depth=4, max_bins=63, early_stopping=False, random_state=0
    )
    return {
        "learned from form": _held_out(items, np.hstack([form, asked, scenarios]), trees),
        LEARNED_WITH_STORY: _held_out(items, np.hstack([form, told]), trees),
        "learned from words": _held_out(items, words, LogisticRegression(C=0.1, solver="liblinear")),
    }


def _times(item: Options) -> list[int]:
    """What the question's text tells of its scenarios. A number that it does not give is 0."""
    numbers = [number or 0 for number in item.scenarios] or [1]
    kind, steps, place = item.lead_in or (None, 0, 0)
    return [numbers[0], max(numbers), steps, place, *(kind == name for name in get_args(AnchorKind))]


def _held_out(items: Sequence[AuditItem], rows: Any, learner: Any) -> list[Floats]:
    right = np.array([at == each.answer for each in items for at in range(len(each.options))])
    stories = [each.story for each in items for _ in each.options]
    # On so little data more threads only wait for each other, and on a busy machine for very long.
    with threadpool_limits(1):
        scores = cross_val_predict(
            learner, rows, right, groups=stories, cv=GroupKFold(_FOLDS), method="decision_function"
        )
    ends = np.cumsum([len(each.options) for each in items])
    return np.split(scores, ends[:-1])


def _form(options: Sequence[Options], measures: Sequence[Measure]) -> Floats:
    """What the rules measure, for each option: as it is, against the others' mean, and as a rank."""
    rows = []
    for item in options:
        values = np.vstack([measure(item, item.all) for measure in measures]).T
        ranks = np.sign(values[:, None] - values[None]).mean(axis=1)
        rows.append(np.hstack([values, values - values.mean(axis=0), ranks]))
    return np.vstack(rows)
