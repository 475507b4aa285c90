"""`explore demo`."""

from explore.cli import options

# The smallest model we know that reads a story. A smaller one gets the plain questions wrong too.
_CONFIG = "granite"
# Of the bundled stories, it answers this one's plain questions best.
_STORY = 1
# Questions about one state have the shortest prompts.
_SEARCH = {"budget": 50, "keep": 5, "types": {"type_a_what": 1}}


def demo(target: options.Target = None, config: options.Config = None, run: options.RunDir = None) -> None:
    """Search one bundled story, and set its hardest items against plain ones."""
    import shlex

    from explore.cli import console
    from explore.cli.running import run_stage, settle_target, stories_or_examples
    from explore.config.loading import load_settings
    from explore.core.errors import ExploreError
    from explore.reports.terminal import demo_view
    from explore.runs.run import Run
    from explore.search.stage import METHOD, SearchJob, default_run, search_corpus
    from explore.search.worker import kept_by_number

    if not (target or config):
        console.note("The demo's model is a download of 5 GB, and takes 5 to 11 GB of memory.")
        config = _CONFIG
    settings = load_settings(config, {"target.model": target, "limit": 1}, {"search": _SEARCH})
    settings = settle_target(settings, False)
    source = SearchJob(stories_or_examples(None), start=_STORY, from_plain=True)
    default = default_run(source, settings)
    directory = Run(run or default.with_name(f"demo{METHOD}-{default.name}"))

    run_stage(lambda progress: search_corpus(source, settings, directory, progress))
    result = next(directory.results())
    if result.trained_on:
        raise ExploreError(
            "The target was trained on all the bundled stories, so they show nothing. Search others."
        )
    plain = run_stage(lambda _: kept_by_number(directory, result, settings))
    console.say(f"Target {settings.target.model}, {settings.target.scoring} scoring.\n")
    console.out.print(demo_view(result, plain))
    console.say(f"\nRead the story:  explore show {shlex.quote(str(directory.path))} {result.story.id}")
