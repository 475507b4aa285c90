"""The worker is in `explore.judge.stage`."""

from explore.judge.stage import STAGE, JudgeWorker

__all__ = ["STAGE", "JudgeWorker"]
