import json

import pytest

from explore.stories.corpus import find_trials, load_story

HOSTILE = (
    '</script><script>document.title="run"</script> <img src=x> <!-- [bold red]{{ 7*7 }} &amp; \u202e \x1b[2J'
)


@pytest.fixture
def hostile(corpus, server):
    """The first story has markup and escape codes in its text, its name and a sketch."""
    file = corpus / "trial9001" / "story.json"
    story = json.loads(file.read_text(encoding="utf-8"))
    story["story"]["scenario 1"]["background"] += f" {HOSTILE}"
    story["main character"] += " <b>[red]"
    file.write_text(json.dumps(story))
    server.target.learn(*map(load_story, find_trials(corpus)))
