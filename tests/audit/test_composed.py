import pytest

from tests.audit.test_command import audit
from tests.cli.support import explore
from tests.composed import compose, kept_items

pytestmark = pytest.mark.slow


def test_models_are_asked_the_composed_text_with_and_without_the_story(search, run, server):
    search("--limit", 2, "--keep", 10, "--budget", 100, "--strategy", "random")
    searched = compose(run)
    kept = {item.question for item in kept_items(searched).values()}
    unsearched = {item.question for result in searched.results.values() for item in result.unsearched}
    asked, logits = set(), server.target.logits
    server.target.logits = lambda prompt: (
        asked.add(("Scenario" in prompt.context, prompt.question)) or logits(prompt)
    )
    result = audit(run, "--second", server.url)
    assert {(False, question) for question in kept} <= asked
    assert {(True, question) for question in kept | unsearched} <= asked
    assert result["carry_over"]["second"]["hard"]["count"] == 20


def test_an_audit_is_outdated_by_another_reference(search, run):
    search("--limit", 1, "--keep", 10, "--budget", 100, "--strategy", "random")
    compose(run)
    audit(run, "--target", "none")
    assert "have changed since" not in " ".join(explore("report", run).stdout.split())
    compose(run, first_turn=1)
    assert "have changed since" in " ".join(explore("report", run).stdout.split())
