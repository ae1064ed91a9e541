"""Showing one copy of an environment to a person, at real speed."""

import logging
import sys
import time
from contextlib import closing
from importlib.util import find_spec

from PIL import Image

from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import RunSettings
from rltrain.environments.camera import DEFAULT_FRAMES_PER_SECOND, Camera
from rltrain.environments.interface import EnvironmentClosed
from rltrain.environments.manager import open_environment
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)

RENDER_MODES = ("human", "rgb_array")  # the first opens the task's own window
SMALLEST_SIDE = 400  # pixels; smaller pictures are enlarged


class Window:
    """An open environment that can be seen. A Unity game has its own window and its own clock."""

    def __init__(self, settings: RunSettings) -> None:
        settings = settings.with_env(num_envs=1, num_workers=0, cluster=None)
        self._name = settings.env_settings.env
        self._camera: Camera | None = None
        self._seconds_per_step = self._shown_at = 0.0
        mode = None
        if not kind_of(self._name).is_program:
            settings, mode, self._seconds_per_step = _rendering(settings)
        self.environment = open_environment(settings)
        self.environment.end_with_window()
        if mode == "rgb_array":
            self._camera = self.environment.film()

    def show_step(self) -> None:
        """Show the latest step for its share of a second. Raises if the window has been closed."""
        if self._camera and (frames := self._camera.take_frames()):
            _draw(frames[-1], str(self._name))
        # Tasks that draw with pygame leave a click on the window's close button unanswered.
        pygame = sys.modules.get("pygame")
        if pygame and pygame.display.get_init() and pygame.event.peek(pygame.QUIT):
            raise EnvironmentClosed("The window was closed.")
        time.sleep(max(0, self._shown_at + self._seconds_per_step - time.monotonic()))
        self._shown_at = time.monotonic()

    def close(self) -> None:
        self.environment.close()


def _rendering(settings: RunSettings) -> tuple[RunSettings, str | None, float]:
    """The settings with which a Python task renders, its mode, and the seconds of a step."""
    name, keywords = settings.env_settings.env, settings.env_settings.env_kwargs
    with closing(open_environment(settings)) as environment:
        metadata = environment.render_metadata()
    offered = (each for each in RENDER_MODES if each in (metadata.get("render_modes") or ()))
    # A mode that the run chose stays, since the agent may observe what is rendered.
    mode = keywords.get("render_mode") or next(offered, None)
    if mode is None:
        logger.info("%s has no picture, so only its scores are shown.", name)
    else:
        settings = settings.with_env(env_kwargs={**keywords, "render_mode": mode})
    if mode == "rgb_array" and not find_spec("pygame"):
        raise UsageError(f"A window for {name} needs pygame. Run: pip install pygame-ce")
    return settings, mode, 1 / (metadata.get("render_fps") or DEFAULT_FRAMES_PER_SECOND)


def _draw(frame: Image.Image, title: str) -> None:
    import pygame

    scale = max(1, SMALLEST_SIDE // max(frame.size))
    frame = frame.resize((scale * frame.width, scale * frame.height), Image.Resampling.NEAREST)
    screen = pygame.display.get_surface()
    if screen is None or screen.get_size() != frame.size:
        screen = pygame.display.set_mode(frame.size)
        pygame.display.set_caption(title)
    screen.blit(pygame.image.frombuffer(frame.tobytes(), frame.size, "RGB"), (0, 0))
    pygame.display.flip()
