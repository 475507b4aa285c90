"""Every value here is worked by hand."""

import asyncio
import math

import pytest

from explore.core.errors import ExploreError
from explore.core.stats import ClusteredMean, jackknife
from explore.dialogue import metrics
from explore.dialogue.chats import EMOTIONS, Exchange, States, Utterance
from explore.dialogue.judging import _rate
from explore.dialogue.reply import SupportReply
from explore.models.protocol import Score
from explore.settings.schema import ReplySettings


def reply(name, true, written, rated=None, inferred=None):
    def states(ratings):
        return States("b", dict.fromkeys(EMOTIONS, 0) | ratings, "i") if ratings else States()

    exchange = Exchange(
        name, (Utterance("seeker", "Hi."),), Utterance("supporter", true), rated and states(rated)
    )
    return SupportReply(exchange, rated and states(inferred), written)


def measured(*replies, embedder=None):
    card = metrics.measure(replies, metrics.choose_metrics(replies, embedder, {}))
    return card, {name: each.value.mean for name, each in card.metrics.items()}


def test_text():
    card, values = measured(
        reply("1_1", "you did all you could do", "you did all you can"),
        reply("2_1", "that is so hard", "that is so hard"),
        reply("2_2", "anything", None),
    )
    # Matching n-grams of those written; 9 words against 11.
    assert values["BLEU"] == pytest.approx(math.exp(1 - 11 / 9) * (8 / 9 * 6 / 7 * 4 / 5 * 2 / 3) ** 0.25)
    assert values["ROUGE-L"] == pytest.approx((2 * 4 / (5 + 6) + 1 + 0) / 3)
    assert (values["Distinct-1"], values["Distinct-2"]) == (pytest.approx(8 / 9), 1)
    assert (card.turns, card.missing_replies, card.metrics["BLEU"].value.count) == (3, 1, 3)


def test_emotions_with_one_missing():
    card, values = measured(
        reply("1_1", "a", "a", {"joy": 2, "fear": 1}, {"joy": 2, "anger": 3}),
        reply("2_1", "a", None, {"joy": 2}, None),
    )
    assert card.missing_emotions == 1
    # Each missing rating is as far from the true one as it could be.
    assert values["emotion error"] == pytest.approx((1 + 3 + 2 + 21 * 3) / 44)
    assert values["belief ROUGE-L"] == 1 / 2
    assert card.metrics["emotion error"].baseline == pytest.approx((2 + 1 + 2) / 44)
    # F1 is 2 hits / (true + inferred). The rating 1 has no hit, and no true rating is 3.
    assert values["emotion macro-F1"] == pytest.approx((2 * 19 / (41 + 20) + 0 + 2 / 3) / 3)


def test_ratings_are_weighted_by_probability_and_free_of_letter_bias():
    class Judge:
        async def score(self, prompts):
            return [Score(tuple(map(math.log, self.chances(each)))) for each in prompts]

        def chances(self, prompt):
            if "naturalness" in prompt.question:
                return 0.8, 0.1, 0.1
            return [0.1 if "not" in each else 0.6 if "well" in each else 0.3 for each in prompt.options]

    [found] = asyncio.run(_rate(reply("1_1", "a", "b"), Judge())).values()
    assert found == pytest.approx({"supportiveness": 2.5, "naturalness": 2, "coherence": 2.5})


def test_pairs_are_of_the_same_turns():
    first = [reply(f"{at}_1", "a b", text) for at, text in enumerate(("a b", "a c", "a b"))]
    second = [reply(f"{at}_1", "a b", text) for at, text in enumerate(("c", "a c", None))]
    paired = metrics.compare(metrics.pair_up(first, second), metrics.choose_metrics(first, None, {}))[
        "ROUGE-L"
    ]
    assert (paired.first, paired.second, paired.difference.count) == (2.5 / 3, 0.5 / 3, 3)
    with pytest.raises(ExploreError, match="add --partial"):
        metrics.pair_up(first, second[:2])
    pairs = metrics.pair_up(*metrics.keep_answered_by_all([first, second]))
    paired = metrics.compare(pairs, metrics.choose_metrics(first, None, {}))["ROUGE-L"]
    assert (paired.first, paired.second, paired.difference.count) == (0.75, 0.25, 2)
    assert paired.difference.interval == pytest.approx((0.5 - 12.706 * 0.5, 0.5 + 12.706 * 0.5), abs=1e-3)
    with pytest.raises(ExploreError, match="same chats"):
        metrics.pair_up(first, [reply("0_1", "other", "a")])


def test_the_jackknife_of_a_mean_is_the_clustered_interval():
    items = [("a", 1), ("a", 2), ("b", 5), ("b", 3), ("c", 0), ("c", 2)]
    found = jackknife(lambda some: sum(each for _, each in some) / len(some), items, lambda each: each[0])
    assert found.interval == pytest.approx(ClusteredMean(items).mean().interval)


@pytest.mark.model
def test_a_real_embedder_tells_a_paraphrase_from_another_subject():
    texts = ("I am sorry about your job.", "It is sad that you lost your work.", "Trains run hourly.")
    replies = [reply("1_1", texts[0], text) for text in texts]
    same, near, far = map(metrics._embed(replies, ReplySettings().embedder), replies)
    assert same == pytest.approx(1, abs=1e-5) and near > far + 0.3
