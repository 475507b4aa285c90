"""The dataset card of an `hf` export: how the items were made, whose labels they carry, on what terms."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import yaml

from explore import __version__
from explore.audit.stage import Audit
from explore.models.identity import NO_MODEL, Identity, name_in_public, read_provenance, style_of
from explore.reports.audit import assess_audit
from explore.reports.blocks import counted, literal
from explore.reports.hardness import state_headline
from explore.reports.judging import assess_judging, assess_review, summarise_judging, summarise_review
from explore.reports.summary import Summary
from explore.runs.manifest import ANNOTATED
from explore.runs.run import Run
from explore.stories.choice_sets import CHOICE_SETS

DATA_FILE = "data/{}.jsonl"
_FORMAT = (
    "The format and the question types are DynToM's (Xiao et al., ACL 2025). The rows hold the full text of "
    "the stories that were searched, and parts of their sketches. An option of the kind `other_story` is "
    "from the sketch of another story in the same corpus."
)
_FOR_TESTING = "**They are for evaluation only. Do not train on them.**"

# The types are declared, because a column that starts with nulls would otherwise be given no type.
_FIELDS = {
    "story": ("string", "The story's id"),
    "id": ("string", "The question's id, which ends in `_composed` if the question is composed"),
    "type": ("string", "The question's type"),
    "state": ("string", "The mental state that is asked about, or `other` if that is not known"),
    "scenario": ("int64", "From 1; null if it is about the whole story"),
    "anchor": (
        "string",
        "What a composed question finds a scenario by: `quote`, `state`, `first` or `last`; otherwise null",
    ),
    "steps": ("int64", "From that scenario to the one that is meant, negative if it is earlier; or null"),
    "anchor_scenario": ("int64", "The scenario that the steps start from, or null"),
    "question": ("string", "The question"),
    "options": ("[string]", "The options, without letters"),
    "answer": ("string", "The right option's letter"),
    "p_correct": ("float64", "The target's mean probability of the answer"),
    "accuracy": ("float64", "The share of orders in which the target was right"),
    "chance": ("float64", "One over the number of options"),
    "orders": ("int64", "The number of those orders"),
    "excluded": (
        "string",
        "Null, or why those figures are no measure of hardness: the target was `trained_on` the story, or "
        "they are `unconfirmed` by fresh prompts",
    ),
    "kinds": ("[string]", "Where each option came from"),
    "probabilities": ("[float64]", "The target's mean probability of each option"),
    "status": (
        "string",
        "By the judge, `verified`, `adjudicated` or `unverified`; by the tracker, `proved`; "
        "by a reviewer, `reviewed` or `corrected`",
    ),
    "rationale": ("string", "Written by the judge or the tracker, or null"),
    "confidence": ("float64", "The judge's, that the item is sound; null if it read no claims"),
    "passages": ("[string]", "The story's lines that the judge gives in support of the answer"),
    "version": ("string", "A hash of the question and its options"),
    "order": ("int64", "For a built story, the order of the belief; 0 for a fact"),
    "needs_tom": ("bool", "For a built story, whether going by the facts gives a wrong answer"),
    "source": ("string", "For a table's question, the set that it is from"),
    "writer": ("string", "For a story that `explore stories` wrote, the model that wrote it"),
    "groups": ("[string]", "For a table's question, all that its set reports it under"),
    "context": ("string", "The story, as the target read it"),
    "label": ("int64", "The right option's index"),
    "prompt": ("string", "The user's turn that asks it, with the options in this order"),
}

_CARD = """---
{metadata}---

{opening}

{findings}

Brackets hold 95% intervals by story. The {chosen} were chosen against that one model, so they understate its
general skill and are no fair comparison between it and others.

## Splits

There is one split, `{split}`. The target was searched on all of its stories. {use}

## Settings

`prompt` follows the system prompt, in the model's own chat template. The answer prefix starts its reply.

```yaml
{settings}```

## Fields

| Field | Content |
|---|---|
{fields}

{credit}
"""

_OPENING = """# Searched theory-of-mind questions

{size}.

{labels} {review}

## How it was made

`explore` {version} searched each story's questions and distractors for those that the target finds
hardest. The target was {target}, with `{scoring}` scoring. The strategy was `{how.strategy}`, with
{how.budget} prompts a story and seed {seed}.
{proofing}{unfinished}{composed}

{judge} By status: {statuses}."""

_WORLDS_OPENING = """# Searched theory-of-mind stories

{size}, built from actions by a program.

**The labels are program-made.** Each answer comes from a tracker of who saw and heard what. This export
adds no check by a person.

## How it was made

`explore` {version} searched for the stories that the target finds hardest. The target was {target}, with
`{scoring}` scoring. The strategy was `{how.strategy}`, with {how.budget} prompts a story and seed {seed}.
{unfinished}"""

_WORLDS_CREDIT = "The method follows ExploreToM (arXiv 2412.12175). None of its code or data is used."

_COMPOSED = """

Some questions are **composed**. In place of a scenario's number, such a question gives a quoted line, another
mental state, or the first or last time that a speaker does something. It may then go one or two scenarios
forward or back. A program wrote these questions from templates, and DynToM did not publish them. Show a model
only `prompt`, or `context`, `question` and `options`, since other fields give the scenario away."""


def make_card(run: Run, summary: Summary, statuses: Counter[str], stories: int, audit: Audit) -> str:
    stages, judging = run.manifest().stages, summarise_judging(run)
    labels, credit = _describe_origin(run, summary.sources, summary.writers)
    checks = (*assess_judging(judging), *assess_review(summarise_review(run)))
    notes = (*state_headline(summary), *checks, *assess_audit(replace(audit, carry_over=None)))
    opening = (_WORLDS_OPENING if summary.worlds else _OPENING).format(
        size=f"{counted(statuses.total(), 'multiple-choice question')} about {counted(stories, 'story')}",
        labels=labels,
        review="Reviewers' decisions were imported, and overrule the key and the judge."
        if run.reviews
        else "This export adds no check by a person.",
        version=__version__,
        target=_name_model(stages["search"].model),
        how=summary.worlds or summary.settings,
        scoring=stages["search"].fixed["target.scoring"],
        seed=stages["search"].fixed["seed"],
        proofing=_describe_proofing(summary),
        unfinished="" if summary.status.finished else " The search had not finished.",
        composed=_COMPOSED if summary.has_composed else "",
        judge=f"The judge was {_name_model(stages['judge'].model)}. Items that it rejected are left out."
        if judging.usage.calls
        else "There was no judge.",
        statuses=", ".join(f"{count:,} {status}" for status, count in statuses.most_common()),
    )
    return _CARD.format(
        metadata=_format_metadata(run, summary.sources),
        opening=opening,
        findings="\n".join(f"- {text}" for text in (*(note.text for note in notes), *summary.warnings())),
        chosen="stories" if summary.worlds else "items",
        split=choose_split(summary.sources),
        use=_FOR_TESTING if is_for_testing(summary.sources) else "`explore train` on this run uses them all.",
        settings=_format_settings(run, is_of_table=bool(summary.sources)),
        fields="\n".join(f"| `{name}` | {content} |" for name, (_, content) in _FIELDS.items()),
        credit=f"## Credit\n\n{_WORLDS_CREDIT}" if summary.worlds else f"## Credit and licence\n\n{credit}",
    )


def make_notice(run: Run, sources: Collection[str]) -> str:
    """It stands in for the card in an export that has none."""
    results = () if sources else run.results.values()
    writers = Counter(writer for result in results if (writer := result.story.writer))
    labels, credit = _describe_origin(run, sources, writers)
    return f"{labels}\n\n{credit}\n" + (f"\n{_FOR_TESTING}\n" if is_for_testing(sources) else "")


def is_for_testing(sources: Collection[str]) -> bool:
    """`sources` name the sets of a table's questions."""
    return any(CHOICE_SETS[name].is_for_testing for name in sources)


def choose_split(sources: Collection[str]) -> str:
    """Training takes every story of a run, unless it refuses them all. So a dataset has one split."""
    return "test" if is_for_testing(sources) else "train"


def _describe_origin(run: Run, sources: Collection[str], writers: Counter[str]) -> tuple[str, str]:
    """Returns a paragraph on who made the labels, and another on credit and terms."""
    if sources:
        return (
            "The questions, their keys and the options of the kind `given` came with the file that was "
            "searched, whoever or whatever wrote them. **Options of the kind `written` are model-written**, "
            "and `other_question` ones were moved from another of its questions.",
            " ".join(CHOICE_SETS[name].credit for name in sorted(sources)),
        )
    if run.kind == ANNOTATED:
        sketch = "a sketch that a model wrote from the story"
        terms = "The stories were given to `explore annotate`. Check their licence"
    else:
        sketch = "the model-written sketch that its story was generated from"
        terms = "DynToM's repository states no licence, so check your right to share its stories"
    labels = f"**The labels are model-made.** Each answer comes from {sketch}."
    if writers:
        labels += (
            f" **Of the stories that were searched, {writers.total():,} are model-written for `explore "
            f"stories`**, by {', '.join(map(_quote_name, writers))}, with other stories as examples."
        )
    return labels, f"{_FORMAT} {terms} before you publish them."


def _describe_proofing(summary: Summary) -> str:
    if not summary.settings.shortcut_proof:
        return "**Shortcuts were allowed, so some items can be answered without the story.**"
    if not summary.sources:
        return "Options were chosen so as not to give the answer away."
    return "Where there was a choice of options, those that give the answer away by their form were avoided."


def _format_settings(run: Run, is_of_table: bool) -> str:
    """Only those that decide the items are shown. None of them is a path, a URL or a secret."""
    search, judge = run.search_stage(), run.stage("judge")
    style = style_of(search.model)
    shown = {
        "system prompt": style.system_prompt(search.fixed["target.system_prompt"]),
        "answer prefix": style.answer_prefix,
        "spellings of a": list(style.spellings),
    }
    hidden = ("search.types", "search.states", "search.composed") if is_of_table else ()
    for name, value in ((judge.fixed if judge and judge.model != NO_MODEL else {}) | search.fixed).items():
        if name.startswith(("search.", "judge.", "seed")) and not name.startswith(hidden):
            shown[name] = value
    shown.pop("judge.system_prompt", None)
    return yaml.safe_dump(shown, sort_keys=False).replace("```", "")


def _format_metadata(run: Run, sources: Collection[str]) -> str:
    split = choose_split(sources)
    files = [{"split": split, "path": DATA_FILE.format(split)}]
    features = [
        {"name": name, "sequence" if kind.startswith("[") else "dtype": kind.strip("[]")}
        for name, (kind, _) in _FIELDS.items()
    ]
    metadata = {
        "task_categories": ["multiple-choice"],
        "configs": [{"config_name": "default", "data_files": files}],
        "dataset_info": {"features": features},
        **({} if sources else {"annotations_creators": ["machine-generated"]}),
        "tags": ["theory-of-mind"] if sources or run.kind == ANNOTATED else ["theory-of-mind", "synthetic"],
    }
    return yaml.safe_dump(metadata, sort_keys=False)


def _name_model(model: Identity) -> str:
    provenance = read_provenance(model.source)
    return _quote_name(model.source) + (
        f", a fine-tune of {_quote_name(provenance.base)}" if provenance else ""
    )


def _quote_name(source: str) -> str:
    shown = literal(name_in_public(source)).plain
    return f"`{' '.join(shown.replace('`', '').split())}`"
