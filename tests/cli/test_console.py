from explore.cli.console import _Meter
from explore.core.progress import Progress


def test_replayed_stories_do_not_shorten_the_time_left():
    progress = Progress()
    progress.start(15, 0)
    for _ in range(8):
        progress.finish_one()
    assert _Meter(progress).line().endswith("? left")
    progress.count(71, 8000)
    progress.finish_one()
    progress.started -= 60
    line = _Meter(progress).line()
    assert line.startswith("9/15 stories") and line.endswith("0:06:00 left")
