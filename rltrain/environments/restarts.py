"""How often something that failed may be started again."""

import time

from rltrain.config.settings import EnvSettings
from rltrain.errors import RunError


def count_restart(restart_times: list[float], failure: str, settings: EnvSettings) -> None:
    """Add one to the list, or end the run with the `failure` if the limits forbid it."""
    now = time.monotonic()
    if limit := limit_reached(restart_times, now, settings):
        raise RunError(f"{failure}\nIt has had the restarts that {limit} allows.")
    restart_times.append(now)


def limit_reached(restart_times: list[float], now: float, settings: EnvSettings) -> str | None:
    """Name the flag that forbids one more restart of a copy, if any does."""
    recent = sum(now - each < settings.restarts_rate_limit_period_s for each in restart_times)
    if 0 <= settings.max_lifetime_restarts <= len(restart_times):
        return f"--max-lifetime-restarts {settings.max_lifetime_restarts}"
    if 0 <= settings.restarts_rate_limit_n <= recent:
        return f"--restarts-rate-limit-n {settings.restarts_rate_limit_n}"
    return None
