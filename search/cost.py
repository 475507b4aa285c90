"""What a search would take, without asking the target."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean

from explore.core.errors import DataError
from explore.core.seeds import shuffled, stream
from explore.prompts.render import Prompt, render_story, with_options
from explore.questions.blind_model import CorpusIndex
from explore.questions.question import LETTERS
from explore.runner.cost import Cost, from_sample
from explore.runs.run import Run
from explore.search.candidates import allot, candidates_of, in_turns
from explore.search.stage import SearchJob, trials_in_order
from explore.search.story import for_given, measuring_prompts, ordinary_prompts
from explore.search.strategies import sweeps
from explore.settings.schema import SearchSettings, Settings, TypeName
from explore.stories import corpus
from explore.stories.story import Story

# Measured on DynToM, whose options have longer words than its stories.
_OPTION_CHARACTERS_IN_A_TOKEN, _TOKENS_AROUND, _TOKENS_FOR_A_LETTER = 5.5, 12, 4
# Under cloze an option is read after the neutral question too, but none is read twice after one question.
_CLOZE_READINGS, _NEW_IN_A_SEARCH = 1.5, 0.7


def search_cost(job: SearchJob, settings: Settings, run: Run) -> dict[str, Cost]:
    """For the stories that `run` still lacks, if each uses its whole budget."""
    (trials, _), searched = trials_in_order(job, settings), set(run.story_ids())
    index, errors = CorpusIndex(trials), list[DataError]()

    def usable() -> Iterator[Story]:
        for trial in trials:
            try:
                yield index.story(trial.id)
            except DataError as error:
                errors.append(error)

    if not (wanted := [story.id for story in islice(usable(), settings.limit)]):
        raise corpus.nothing_usable(job.stories, errors)
    waiting = [story_id for story_id in wanted if story_id not in searched]
    cost = from_sample(waiting, lambda story_id: _story_cost(index.story(story_id), index, settings))
    return {f"Searching {len(waiting):,} of {len(wanted):,} stories": cost}


def _story_cost(story: Story, index: CorpusIndex, settings: Settings) -> Cost:
    return Cost.of(render_story(story), list(map(with_options, _typical_prompts(story, index, settings))))


def prompts_asked(settings: SearchSettings) -> int:
    """Of one story. `random` spends none on choosing."""
    is_unsearched = settings.strategy == "random"
    return ordinary_prompts(settings) + measuring_prompts(settings) if is_unsearched else settings.budget


def mean_prompt_tokens(trials: Sequence[corpus.Trial], sample: Sequence[Story], settings: Settings) -> float:
    """Of a search's prompt, after its story."""
    index = CorpusIndex(trials)
    prompts = [prompt for story in sample for prompt in _typical_prompts(story, index, settings)]
    tokens = fmean([task_tokens(prompt.question, prompt.options, settings) for prompt in prompts] or [0])
    return tokens * (_NEW_IN_A_SEARCH if settings.target.scoring == "cloze" else 1)


def task_tokens(question: str, options: Sequence[str], settings: Settings) -> float:
    """Those that the target computes for one prompt, after its story."""
    tokens = (len(question) + sum(map(len, options))) / _OPTION_CHARACTERS_IN_A_TOKEN
    if settings.target.scoring == "cloze":
        return _CLOZE_READINGS * tokens
    return tokens + _TOKENS_AROUND + _TOKENS_FOR_A_LETTER * len(options)


def _typical_prompts(story: Story, index: CorpusIndex, settings: Settings) -> list[Prompt]:
    """As many as its search asks, in the same mix of types and with as many options."""
    search, rng = settings.search, stream(settings.seed, story.id, "cost")
    if not (usable := [each for each in candidates_of(story, index, search, settings.seed) if each.slots]):
        return []
    counts = Counter(TypeName(candidate.question.type) for candidate in usable)
    weights = [
        search.types.get(name, 1) / counts[name] for name in (TypeName(c.question.type) for c in usable)
    ]
    quotas = allot(usable, search.kept, for_given(search, usable) if story.given else search, rng)
    probing = range(ordinary_prompts(search), search.budget - measuring_prompts(search))
    probes, prompts = sweeps(in_turns(quotas), rng, len(LETTERS)), []
    for at, candidate in enumerate(rng.choices(usable, weights, k=prompts_asked(search))):
        picks = tuple(shuffled(range(len(candidate.pool.distractors)), rng)[: candidate.slots])
        if search.strategy == "greedy" and at in probing:  # It takes every question in turn, of any type.
            candidate, picks = next(probes, (candidate, picks))
        wrong = [candidate.pool.distractors[pick] for pick in picks]
        texts = [option.text for option in (candidate.published if at < ordinary_prompts(search) else wrong)]
        reference = None if at < ordinary_prompts(search) else candidate.any_reference(rng)
        prompts.append(Prompt("", candidate.worded(reference, 0), (*texts, candidate.question.answer)))
    return prompts
