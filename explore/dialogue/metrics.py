"""Scores replies and inferred states against the true ones, with intervals by chat.

A reply or a state that is missing scores as a wholly wrong one does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean

from nltk.util import ngrams
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sklearn.metrics import f1_score

from explore.core.errors import ExploreError, ModelError
from explore.core.stats import Difference, Estimate, jackknife
from explore.dialogue.chats import EMOTIONS, SCALE, States
from explore.dialogue.judging import QUALITIES, ReplyRatings
from explore.dialogue.reply import SupportReply

Figure = Callable[[Sequence[SupportReply]], float]

_MISSING = -1
_ROUGE, _TOKENIZER = RougeScorer(["rougeL"]), Tokenizer13a()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Metric:
    """It covers the replies that it `applies` to. `baseline` is the same figure for rating everything 0."""

    name: str
    figure: Figure
    applies: Callable[[SupportReply], object] = lambda reply: True
    baseline: Figure | None = None
    bounds: tuple[float, float] = (0, 1)


@dataclass(frozen=True)
class Measured:
    value: Estimate
    baseline: float | None


@dataclass(frozen=True)
class ReplyScores:
    """`turns` are those that are scored, of the `turns_in_file`."""

    turns: int
    missing_replies: int
    cut_off: int
    missing_emotions: int
    metrics: dict[str, Measured]
    turns_in_file: int


def choose_metrics(
    replies: Sequence[SupportReply], embedder: str | None, ratings: ReplyRatings
) -> list[Metric]:
    def is_rated(reply: SupportReply) -> bool:
        return not reply.text or (reply.exchange.id, reply.text) in ratings

    def get_rating(quality: str, reply: SupportReply) -> float:
        return ratings[reply.exchange.id, reply.text][quality] if reply.text else 1

    metrics = [
        Metric("BLEU", _score_bleu),
        Metric("ROUGE-L", _average(lambda reply: _score_rouge(_get_truth(reply), reply.text or ""))),
        *(Metric(f"Distinct-{n}", partial(_score_distinct, n), lambda reply: reply.text) for n in (1, 2, 3)),
    ]
    if embedder:
        metrics.append(Metric("embedding similarity", _average(_embed(replies, embedder)), bounds=(-1, 1)))
    for quality in QUALITIES if ratings else ():
        metrics.append(Metric(quality, _average(partial(get_rating, quality)), is_rated, bounds=(1, 3)))
    for state in ("belief", "intent"):
        overlap = _average(partial(_score_state, state))
        metrics.append(Metric(f"{state} ROUGE-L", overlap, partial(_was_asked, state)))
    for name, compare_ratings, most in (("error", _score_error, 3), ("macro-F1", _score_macro_f1, 1)):
        figure = partial(_score_emotions, compare_ratings)
        baseline = partial(figure, all_zero=True)
        metrics.append(Metric(f"emotion {name}", figure, partial(_was_asked, "emotion"), baseline, (0, most)))
    return metrics


def measure(
    replies: Sequence[SupportReply], metrics: Sequence[Metric], turns_in_file: int = 0
) -> ReplyScores:
    measured = {}
    for metric in metrics:
        if covered := list(filter(metric.applies, replies)):
            value = jackknife(metric.figure, covered, lambda reply: reply.exchange.chat)
            baseline = metric.baseline(covered) if metric.baseline else None
            measured[metric.name] = Measured(value.within(*metric.bounds), baseline)
    return ReplyScores(
        len(replies),
        sum(reply.text is None for reply in replies),
        sum(reply.cut_off for reply in replies),
        sum(reply.states is not None and reply.states.emotion is None for reply in replies),
        measured,
        turns_in_file or len(replies),
    )


def keep_answered_by_all(files: Sequence[Sequence[SupportReply]]) -> list[list[SupportReply]]:
    shared = set.intersection(*({reply.exchange.id for reply in replies if reply.text} for replies in files))
    if not shared:
        raise ExploreError("No turn has a reply in every file, so --partial leaves nothing to score.")
    return [[reply for reply in replies if reply.exchange.id in shared] for replies in files]


def pair_up(
    first: Sequence[SupportReply], second: Sequence[SupportReply]
) -> list[tuple[SupportReply, SupportReply]]:
    others = {reply.exchange.id: reply for reply in second}
    pairs = [(reply, others[reply.exchange.id]) for reply in first if reply.exchange.id in others]
    if not pairs or any(reply.exchange.text_hash() != other.exchange.text_hash() for reply, other in pairs):
        raise ExploreError("The two files are not replies to the same chats, so they cannot be paired.")
    if len(pairs) < max(len(first), len(second)):
        raise ExploreError(
            f"The files have {len(first):,} and {len(second):,} turns, and share {len(pairs):,}. Reply to "
            "the same chats in both, or add --partial to score only what both answer."
        )
    return pairs


def compare(
    pairs: Sequence[tuple[SupportReply, SupportReply]], metrics: Sequence[Metric]
) -> dict[str, Difference]:
    """Each metric is taken on the turns for which it applies to both replies."""
    differences = {}
    for metric in metrics:
        if covered := [pair for pair in pairs if all(map(metric.applies, pair))]:
            gap = jackknife(partial(_subtract, metric.figure), covered, lambda pair: pair[0].exchange.chat)
            first, second = map(metric.figure, zip(*covered, strict=True))
            differences[metric.name] = Difference(first, second, gap)
    return differences


def _score_bleu(replies: Sequence[SupportReply]) -> float:
    """Returns corpus BLEU-4 with sacreBLEU's defaults, from 0 to 1."""
    written, true = [reply.text or "" for reply in replies], list(map(_get_truth, replies))
    return float(BLEU(force=True).corpus_score(written, [true]).score) / 100


@cache
def _score_rouge(true: str, written: str) -> float:
    return float(_ROUGE.score(true, written)["rougeL"].fmeasure)


def _score_distinct(n: int, replies: Sequence[SupportReply]) -> float:
    """Returns the share of n-grams that differ, over all the replies. No n-gram spans two replies."""
    grams = [gram for reply in replies for gram in ngrams(_TOKENIZER(str(reply.text).lower()).split(), n)]
    return len(set(grams)) / max(1, len(grams))


def _was_asked(state: str, reply: SupportReply) -> object:
    return reply.states and getattr(reply.exchange.states or States(), state)


def _score_state(state: str, reply: SupportReply) -> float:
    return _score_rouge(getattr(reply.exchange.states, state), getattr(reply.states, state) or "")


def _score_emotions(
    compare_ratings: Callable[[list[int], list[int]], float],
    replies: Sequence[SupportReply],
    all_zero: bool = False,
) -> float:
    def list_ratings(states: States | None) -> list[int]:
        return [states.emotion[name] if states and states.emotion else _MISSING for name in EMOTIONS]

    true = [rating for reply in replies for rating in list_ratings(reply.exchange.states)]
    inferred = [0 if all_zero else rating for reply in replies for rating in list_ratings(reply.states)]
    return compare_ratings(true, inferred)


def _score_error(true: list[int], inferred: list[int]) -> float:
    return fmean(
        max(right, SCALE[-1] - right) if given == _MISSING else abs(right - given)
        for right, given in zip(true, inferred, strict=True)
    )


def _score_macro_f1(true: list[int], inferred: list[int]) -> float:
    """The classes are those of the true ratings, so that every model is measured on the same ones."""
    return float(f1_score(true, inferred, labels=sorted(set(true)), average="macro"))


def _embed(replies: Sequence[SupportReply], embedder: str) -> Callable[[SupportReply], float]:
    """Returns a function that gives one of these replies' similarity to the true reply."""
    from sentence_transformers import SentenceTransformer

    texts = list({text: None for reply in replies if reply.text for text in (reply.text, _get_truth(reply))})
    try:
        model = SentenceTransformer(embedder)
    except Exception as error:  # Each file format and library has errors of its own.
        cure = "Give another as --embedder, or none."
        raise ModelError(f"Cannot load the embedder {embedder}. {cure}") from error
    encoded = model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
    vectors = dict(zip(texts, encoded, strict=True))
    return lambda reply: float(vectors[reply.text] @ vectors[_get_truth(reply)]) if reply.text else 0.0


def _subtract(figure: Figure, pairs: Sequence[tuple[SupportReply, SupportReply]]) -> float:
    first, second = zip(*pairs, strict=True)
    return figure(first) - figure(second)


def _average(value: Callable[[SupportReply], float]) -> Figure:
    return lambda replies: fmean(map(value, replies))


def _get_truth(reply: SupportReply) -> str:
    return reply.exchange.turns[-1].text
