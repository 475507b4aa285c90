"""Story-blind solvers that learn from the items of other stories."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from threadpoolctl import threadpool_limits

from explore.audit.exhibits import Exhibit
from explore.audit.rules import MEASURES, Blind, Scores
from explore.infer.key import state_in
from explore.questions.similarity import roots

_FOLDS = 5


def learned_scores(exhibits: Sequence[Exhibit], items: Sequence[Blind]) -> dict[str, list[Scores]]:
    """Each item is scored by a model that saw no item of its story."""
    form = np.vstack([_form(item) for item in items])
    words = FeatureHasher(2**16, input_type="string").transform(
        tokens for item in items for tokens in _words(item)
    )
    return {
        "learned from form": _held_out(exhibits, form, _trees),
        "learned from words": _held_out(
            exhibits, words, lambda: LogisticRegression(C=0.1, solver="liblinear")
        ),
    }


def _trees() -> Any:
    return HistGradientBoostingClassifier(
        max_iter=40, max_depth=4, max_bins=63, early_stopping=False, random_state=0
    )


def _held_out(exhibits: Sequence[Exhibit], rows: Any, learner: Callable[[], Any]) -> list[Scores]:
    right = np.array([at == each.answer for each in exhibits for at in range(len(each.options))])
    stories = [each.story for each in exhibits for _ in each.options]
    scores = np.zeros(len(right))
    # On so little data more threads only wait for each other, and on a busy machine for very long.
    with threadpool_limits(1):
        for taught, tested in GroupKFold(_FOLDS).split(rows, right, stories):
            scores[tested] = learner().fit(rows[taught], right[taught]).decision_function(rows[tested])
    ends = np.cumsum([len(each.options) for each in exhibits])
    return [each.tolist() for each in np.split(scores, ends[:-1])]


def _form(item: Blind) -> NDArray[np.float64]:
    """What the rules measure, for each option: as it is, against the others' mean, and as a rank."""
    extra = ([len(parts) for parts in item.parts], [len(words) for words in item.words])
    values = np.array([*(measure(item) for measure in MEASURES), *extra], dtype=float).T
    ranks = np.sign(values[:, None] - values[None]).mean(axis=1)
    return np.hstack(
        [values, values - values.mean(axis=0), ranks, np.full((len(values), 1), item.scenario or 1)]
    )


def _words(item: Blind) -> Iterator[list[str]]:
    """Each word by itself, with the state that is asked about, and with the time that it is claimed for."""
    state, first = state_in(item.question), item.scenario or 1
    for parts in item.parts:
        yield sorted(
            {
                token
                for at, part in enumerate(parts)
                for word in ("#name" if each in item.names else each for each in roots(part))
                for token in (word, f"{word} {state}", f"{word} {first + at}", f"{word} {state} {first + at}")
            }
        )
