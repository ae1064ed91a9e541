"""The one interface behind which every kind of environment runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rltrain.config.parameters import Sampler
from rltrain.environments.camera import Camera, cannot_film
from rltrain.specs import Actions, BehaviorSpec, Statistic, Steps


class News(NamedTuple):
    """The result of `poll`, from the copies that were ready. Its arrays last until `send`."""

    steps: Sequence[Steps]  # at most one for each behaviour and team
    # Copies whose open episodes were abandoned, by a reset or a restart, before these steps.
    abandoned: Sequence[int] = ()
    statistics: Sequence[Statistic] = ()


class EnvironmentClosed(Exception):
    """The user ended the run from the environment, as when Unity leaves Play mode."""


class Environment(ABC):
    """Any number of copies of a task. Call `reset` first, then `poll` and `send` in turns."""

    # By name. A behaviour is here by the time `poll` first reports it.
    specs: dict[str, BehaviorSpec]

    @abstractmethod
    def reset(self) -> None:
        """Start every copy afresh. Called at the start, and otherwise only after a `send`."""

    @abstractmethod
    def poll(self) -> News:
        """Collect the steps of the copies that are ready.

        If none is, this returns no steps within a fraction of a second, so that the caller can
        react to Ctrl-C and to time limits.
        """

    @abstractmethod
    def send(self, actions: Sequence[Actions]) -> None:
        """Answer the last `poll`, with one entry for each of its steps."""

    @abstractmethod
    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Change these environment parameters, and leave the others. May precede `reset`."""

    def film(self) -> Camera:
        """Render the first copy from now on. Optional, and called before `reset`."""
        raise cannot_film("this environment", "cannot render")

    def render_metadata(self) -> Mapping[str, Any]:
        """A Python task's `metadata`, with its `render_modes` and `render_fps`. Optional."""
        return {}

    def end_with_window(self) -> None:  # noqa: B027 (it is optional)
        """Raise `EnvironmentClosed` when a build quits, in place of restarting it. Optional."""

    @abstractmethod
    def close(self) -> None:
        """Release everything. Safe to call at any point, and twice."""
