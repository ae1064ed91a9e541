"""Renders a Gymnasium or PettingZoo environment as it plays, for a video."""

from typing import Any

import numpy as np
from PIL import Image

from rltrain.config.named_code import failure
from rltrain.errors import UsageError

DEFAULT_FRAMES_PER_SECOND = 30


def cannot_film(owner: str, reason: str) -> UsageError:
    return UsageError(
        f"--video: {owner} {reason}. A video needs a Gymnasium or PettingZoo environment that "
        "renders in the mode 'rgb_array'."
    )


class Camera:
    """Wraps an environment, and renders a frame after each `reset` and `step`.

    As a wrapper it also gets an episode's last state, which the adapter resets in the same step.
    """

    def __init__(self, env: Any, owner: str) -> None:
        metadata = getattr(env, "metadata", {})
        if "rgb_array" not in metadata.get("render_modes", ()):
            raise cannot_film(owner, "does not list 'rgb_array' in metadata['render_modes']")
        self.frames_per_second: float = metadata.get("render_fps") or DEFAULT_FRAMES_PER_SECOND
        self._env, self._owner = env, owner
        self._frames: list[Any] = []
        self._failure: Exception | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **keywords: Any) -> Any:
        return self._render(self._env.reset(**keywords))

    def step(self, action: Any) -> Any:
        return self._render(self._env.step(action))

    def take_frames(self) -> list[Image.Image]:
        """The frames that were rendered since the last call."""
        if error := self._failure:
            if isinstance(error.__cause__ or error, ImportError):  # its text says what to install
                raise UsageError(f"--video: {self._owner} cannot render: {error}") from error
            raise failure(self._owner, "in `render`", error) from error
        frames, self._frames = self._frames, []
        try:
            return [Image.fromarray(frame).convert("RGB") for frame in frames]
        except (TypeError, ValueError, IndexError) as error:
            reason = "gives no uint8 array [height, width, 3] from `render`"
            raise cannot_film(self._owner, reason) from error

    def _render(self, outcome: Any) -> Any:
        try:
            self._frames.append(np.array(self._env.render()))  # copied, as it may be drawn over
        except Exception as error:  # kept for later, or the adapter would blame `step` or `reset`
            self._failure = error
        return outcome
