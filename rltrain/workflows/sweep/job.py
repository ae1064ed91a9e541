"""What a sweep asks of the process that trains one run."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen


@frozen(kw_only=True)
class Job:
    """Complete in itself, since it may go to a machine that has none of the sweep's files."""

    config: Mapping[str, Any]
    overrides: Mapping[str, Any]
    results_dir: str
    run_id: str
    may_resume: bool
    episodes: int
    behavior: str | None
    bars: Mapping[int, float]
