"""`explore demo`."""

from explore.cli import options

_BUDGET = 50


def demo(target: options.Target = None, config: options.Config = None, run: options.RunDir = None) -> None:
    """Search one bundled story, and set its hardest items against unsearched ones."""
    import shlex

    from explore.cli import console
    from explore.cli.running import run_stage, settle_target, stories_or_examples
    from explore.config.loading import default_model, load_settings
    from explore.reports.items import demo_view
    from explore.reports.summary import summarise
    from explore.runs.run import Run
    from explore.search.stage import METHOD, SearchJob, default_run, search_corpus

    flags = {"target.model": target, "search.budget": _BUDGET, "limit": 1}
    settings = settle_target(load_settings(config, flags), False)
    source = SearchJob(stories_or_examples(None))
    default = default_run(source, settings)
    directory = Run(run or default.with_name(f"demo{METHOD}-{default.name}"))

    run_stage(lambda progress: search_corpus(source, settings, directory, progress))
    console.say(f"Target {settings.target.model}, {settings.target.scoring} scoring, budget {_BUDGET}.\n")
    console.out.print(demo_view(summarise(directory), next(directory.results())))
    console.say(
        f"\nRead the story:  explore show {shlex.quote(str(directory.path))} {directory.story_ids()[0]}"
    )
    if settings.target.model == default_model():
        console.say("This model is too small to read a story. For one that can, with 5 to 11 GB of memory:")
        console.say("                 explore demo --config granite")
