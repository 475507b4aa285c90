"""Scores replies and inferred states against the true ones, with intervals by chat.

A reply or a state that is missing scores as a wholly wrong one does.
"""

from collections.abc import Callable, Iterator, Sequence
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
from explore.dialogue.reply import Reply

Figure = Callable[[Sequence[Reply]], float]

_MISSING = -1
_ROUGE, _TOKENIZER = RougeScorer(["rougeL"]), Tokenizer13a()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Metric:
    """It covers the replies that it `applies` to. `baseline` is the same figure for rating everything 0."""

    name: str
    figure: Figure
    applies: Callable[[Reply], object] = lambda reply: True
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


def metrics_for(replies: Sequence[Reply], embedder: str | None, ratings: ReplyRatings) -> list[Metric]:
    found = [
        Metric("BLEU", bleu),
        Metric("ROUGE-L", _mean(lambda each: rouge_l(_true(each), each.text or ""))),
    ]
    found += [
        Metric(f"Distinct-{size}", partial(distinct, size), lambda reply: reply.text) for size in (1, 2, 3)
    ]
    if embedder:
        found.append(Metric("embedding similarity", _mean(_similarity(replies, embedder)), bounds=(-1, 1)))
    if ratings:

        def is_rated(reply: Reply) -> bool:
            return not reply.text or (reply.exchange.id, reply.text) in ratings

        found += [
            Metric(each, _mean(partial(_rating, ratings, each)), is_rated, bounds=(1, 3))
            for each in QUALITIES
        ]
    return [*found, *_state_metrics()]


def measure(replies: Sequence[Reply], metrics: Sequence[Metric], turns_in_file: int = 0) -> ReplyScores:
    found = {}
    for metric in metrics:
        if covered := list(filter(metric.applies, replies)):
            value = jackknife(metric.figure, covered, lambda each: each.exchange.chat).within(*metric.bounds)
            found[metric.name] = Measured(value, metric.baseline(covered) if metric.baseline else None)
    return ReplyScores(
        len(replies),
        sum(each.text is None for each in replies),
        sum(each.cut_off for each in replies),
        sum(each.states is not None and each.states.emotion is None for each in replies),
        found,
        turns_in_file or len(replies),
    )


def answered_by_all(files: Sequence[Sequence[Reply]]) -> list[list[Reply]]:
    shared = set.intersection(*({reply.exchange.id for reply in replies if reply.text} for replies in files))
    if not shared:
        raise ExploreError("No turn has a reply in every file, so --partial leaves nothing to score.")
    return [[reply for reply in replies if reply.exchange.id in shared] for replies in files]


def pair_up(first: Sequence[Reply], second: Sequence[Reply]) -> list[tuple[Reply, Reply]]:
    others = {each.exchange.id: each for each in second}
    pairs = [(each, others[each.exchange.id]) for each in first if each.exchange.id in others]
    if not pairs or any(one.exchange.text_hash() != other.exchange.text_hash() for one, other in pairs):
        raise ExploreError("The two files are not replies to the same chats, so they cannot be paired.")
    if len(pairs) < max(len(first), len(second)):
        raise ExploreError(
            f"The files have {len(first):,} and {len(second):,} turns, and share {len(pairs):,}. Reply to "
            "the same chats in both, or add --partial to score only what both answer."
        )
    return pairs


def compare(pairs: Sequence[tuple[Reply, Reply]], metrics: Sequence[Metric]) -> dict[str, Difference]:
    """Each metric on the turns for which it applies to both."""
    found = {}
    for metric in metrics:
        if covered := [pair for pair in pairs if all(map(metric.applies, pair))]:
            gap = jackknife(partial(_gap, metric.figure), covered, lambda pair: pair[0].exchange.chat)
            first, second = map(metric.figure, zip(*covered, strict=True))
            found[metric.name] = Difference(first, second, gap)
    return found


def bleu(replies: Sequence[Reply]) -> float:
    """Corpus BLEU-4 with sacreBLEU's defaults, from 0 to 1."""
    written, true = [each.text or "" for each in replies], list(map(_true, replies))
    return float(BLEU(force=True).corpus_score(written, [true]).score) / 100


@cache
def rouge_l(true: str, written: str) -> float:
    return float(_ROUGE.score(true, written)["rougeL"].fmeasure)


def distinct(size: int, replies: Sequence[Reply]) -> float:
    """The share of n-grams that differ, over all the replies. None spans two of them."""
    grams = [gram for each in replies for gram in ngrams(_TOKENIZER(str(each.text).lower()).split(), size)]
    return len(set(grams)) / max(1, len(grams))


def _state_metrics() -> Iterator[Metric]:
    def was_asked(name: str, reply: Reply) -> object:
        return reply.states and getattr(reply.exchange.states or States(), name)

    def overlap(name: str, reply: Reply) -> float:
        return rouge_l(getattr(reply.exchange.states, name), getattr(reply.states, name) or "")

    for name in ("belief", "intent"):
        yield Metric(f"{name} ROUGE-L", _mean(partial(overlap, name)), partial(was_asked, name))
    for name, figure, most in (("emotion error", _mean_error, 3), ("emotion macro-F1", _macro_f1, 1)):
        own, all_zero = (partial(_of_ratings, figure, is_zero) for is_zero in (False, True))
        yield Metric(name, own, partial(was_asked, "emotion"), all_zero, (0, most))


def _of_ratings(
    figure: Callable[[list[int], list[int]], float], all_zero: bool, replies: Sequence[Reply]
) -> float:
    def listed(states: States | None) -> list[int]:
        return [states.emotion[name] if states and states.emotion else _MISSING for name in EMOTIONS]

    true = [rating for each in replies for rating in listed(each.exchange.states)]
    return float(
        figure(true, [0 if all_zero else rating for each in replies for rating in listed(each.states)])
    )


def _mean_error(true: list[int], inferred: list[int]) -> float:
    return fmean(
        max(right, SCALE[-1] - right) if given == _MISSING else abs(right - given)
        for right, given in zip(true, inferred, strict=True)
    )


def _macro_f1(true: list[int], inferred: list[int]) -> float:
    """Over the true ratings' classes, so that every model is measured on the same ones."""
    return float(f1_score(true, inferred, labels=sorted(set(true)), average="macro"))


def _similarity(replies: Sequence[Reply], embedder: str) -> Callable[[Reply], float]:
    from sentence_transformers import SentenceTransformer

    texts = list({text: None for each in replies if each.text for text in (each.text, _true(each))})
    try:
        model = SentenceTransformer(embedder)
    except Exception as error:  # Each file format and library has errors of its own.
        raise ModelError(
            f"Cannot load the embedder {embedder}. Give another as --embedder, or none."
        ) from error
    vectors = dict(
        zip(texts, model.encode(texts, normalize_embeddings=True, show_progress_bar=False), strict=True)
    )
    return lambda reply: float(vectors[reply.text] @ vectors[_true(reply)]) if reply.text else 0.0


def _rating(ratings: ReplyRatings, quality: str, reply: Reply) -> float:
    return ratings[reply.exchange.id, reply.text][quality] if reply.text else 1


def _gap(figure: Figure, pairs: Sequence[tuple[Reply, Reply]]) -> float:
    first, second = zip(*pairs, strict=True)
    return figure(first) - figure(second)


def _mean(value: Callable[[Reply], float]) -> Figure:
    return lambda replies: fmean(map(value, replies))


def _true(reply: Reply) -> str:
    return reply.exchange.turns[-1].text
