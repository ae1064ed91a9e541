"""What a sweep asks of the process that trains one run."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen


@frozen(kw_only=True)
class Job:
    """One run of a trial. It holds the whole config, since it may go to another machine."""

    config: Mapping[str, Any]
    overrides: Mapping[str, Any]
    results_dir: str
    run_id: str
    may_resume: bool
    episodes: int
    behavior: str | None
    measure: str = "reward"  # or a statistic; a behaviour with a rating is scored by that
    thresholds: Mapping[int, float]  # for pruning: the score to reach by each fifth of the run
