"""What a dataset card says of where its stories and labels came from, and on what terms."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from explore.runs.run import Run
from explore.stories.choice_sets import CHOICE_SETS


@dataclass(frozen=True)
class Origin:
    labels: str
    credit: str
    proofing: str = "Options were chosen so as not to give the answer away."
    use: str = "`explore train` on this run uses them all."
    metadata: dict[str, object] = field(
        default_factory=lambda: {
            "annotations_creators": ["machine-generated"],
            "tags": ["theory-of-mind", "synthetic"],
        }
    )


_FORMAT = (
    "The format and the question types are DynToM's (Xiao et al., ACL 2025). The rows hold the full text of "
    "the stories that were searched, and parts of their sketches. An option of the kind `other_story` is "
    "from the sketch of another story in the same corpus."
)
_GENERATED = Origin(
    "**The labels are model-made.** Each answer comes from the model-written sketch that its story was "
    "generated from.",
    f"{_FORMAT} DynToM's repository states no licence, so check your right to share its stories before you "
    "publish them.",
)
_ANNOTATED = Origin(
    "**The labels are model-made.** Each answer comes from a sketch that a model wrote from the story.",
    f"{_FORMAT} The stories were given to `explore annotate`. Check their licence before you publish them.",
    metadata={"annotations_creators": ["machine-generated"], "tags": ["theory-of-mind"]},
)


def origin_of(run: Run, sources: Collection[str]) -> Origin:
    """`sources` name the sets of a table's questions."""
    if not sources:
        search = run.search_settings()
        # Version 0.1 recorded only where the stories were.
        is_annotated = search.get("annotated") or Run(Path(search.get("stories") or run.path)).is_annotated()
        return _ANNOTATED if is_annotated else _GENERATED
    sets = [CHOICE_SETS[name] for name in sorted(sources)]
    origin = Origin(
        "The questions, their keys and the options of the kind `given` came with the file that was searched, "
        "whoever or whatever wrote them. **Options of the kind `written` are model-written**, and "
        "`other_question` ones were moved from another of its questions.",
        " ".join(each.credit for each in sets),
        "Where there was a choice of options, those that give the answer away by their form were avoided.",
        metadata={"tags": ["theory-of-mind"]},
    )
    if is_for_testing(sources):
        return replace(origin, use="**They are for evaluation only. Do not train on them.**")
    return origin


def is_for_testing(sources: Collection[str]) -> bool:
    return any(CHOICE_SETS[name].is_for_testing for name in sources)


def split_of(sources: Collection[str]) -> str:
    """Training takes every story of a run, unless it refuses them all. So a dataset has one split."""
    return "test" if is_for_testing(sources) else "train"


def notice(run: Run, sources: Collection[str]) -> str:
    """For an export that has no card."""
    origin = origin_of(run, sources)
    return "\n\n".join((origin.labels, origin.credit, *[origin.use] * is_for_testing(sources))) + "\n"
