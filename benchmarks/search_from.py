"""Does what `explore search` does, from the story at `--first` on, to pass over those for tuning."""

import asyncio
from pathlib import Path

from benchmarks.common import parser
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.models.backends import resolve_model
from explore.runs.run import Run
from explore.search.stage import SearchJob, search_corpus


async def search(arguments):
    flags = {"search.budget": arguments.budget, "target.model": arguments.target}
    settings = load_settings(arguments.config, flags | {"limit": arguments.stories, "seed": arguments.seed})
    settings = settings.replace(target=await resolve_model(settings.target))
    await search_corpus(
        SearchJob(arguments.corpus, start=arguments.first), settings, Run(arguments.run), Progress()
    )


def main():
    options = parser(__doc__, stories=40)
    options.add_argument("--budget", type=int)
    options.add_argument("--config")
    options.add_argument("--target")
    options.add_argument("--run", type=Path, required=True)
    asyncio.run(search(options.parse_args()))


if __name__ == "__main__":
    main()
