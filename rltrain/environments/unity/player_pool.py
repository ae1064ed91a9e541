"""Starts the Unity players of one environment, collects their requests, and restarts them."""

import logging
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from weakref import WeakValueDictionary

from attrs import define

from rltrain.config.settings import RunSettings
from rltrain.environments.unity.connection import PortsTaken
from rltrain.environments.unity.launcher import Launcher
from rltrain.environments.unity.player import Phase, Player
from rltrain.errors import RunError, UsageError
from rltrain.processes.watchdog import TICK, TIME_TO_QUIT, Watchdog
from rltrain.seeds import launch_shift

logger = logging.getLogger(__name__)

EDITOR_PORT = 5004  # Unity's default
_SLOWEST, _FASTEST_IN_EDITOR = 1, 100  # Unity puts the time scale within these, and tells nobody
_LONG_WAIT = 5.0  # seconds between two checks, after which the players count as left waiting

_UNITYS_LOG = "Player.log, in Unity's usual place"
_NO_AGENT = "Is an agent active, with the Behavior Type Default and a Decision Requester?"
_CAUSES_OF_SILENCE = {
    Phase.AWAITED: "Has its first scene an agent? If it loads slowly, raise --timeout-wait.",
    Phase.GREETED: "Its ML-Agents package may have failed in the handshake.",
    Phase.STARTING: _NO_AGENT,
    Phase.RUNNING: "It hangs, or no agent wants a decision. If only slow, raise --timeout-wait.",
}


@define
class BuildHistory:
    """What is known of a build. Its pools for training and for evaluation share one history."""

    has_worked: bool = False  # some player has reported an agent

    def note_working(self) -> None:
        self.has_worked = True


_histories: WeakValueDictionary[str | None, BuildHistory] = WeakValueDictionary()  # by `env`


class PlayerPool:
    """The Editor, or one running build for each copy of the environment."""

    def __init__(self, settings: RunSettings, log_folder: Path | None):
        self._settings = env = settings.env_settings
        if env.env is None and env.num_envs > 1:
            raise UsageError(
                f"--num-envs {env.num_envs} needs a build, since the Editor is one copy. "
                "Give --env, or leave --num-envs out."
            )
        _check_time_scale(settings)
        self.players: list[Player] = []
        self._inbox: SimpleQueue[tuple[Player, bytes]] = SimpleQueue()
        self._watchdog = Watchdog(env, env.num_envs)
        self.history = _histories.setdefault(env.env, BuildHistory())
        self._launcher = None if env.env is None else Launcher(env.env, settings, log_folder)
        try:
            for copy in range(env.num_envs):
                self.players.append(self._listen(copy))
                self._launch(self.players[copy])
        except BaseException:
            self.close()
            raise

    def requests(self) -> list[tuple[Player, bytes]]:
        """Wait briefly for a request, and return all that have come, in the order of the copies."""
        requests = []
        with suppress(Empty):
            requests.append(self._inbox.get(timeout=TICK))
        while not self._inbox.empty():
            requests.append(self._inbox.get())
        for player, _ in requests:
            player.note_request()
            if player in self.players:  # and not one that has been replaced
                self._watchdog.note_answer(player.copy)
        return sorted(requests, key=lambda request: request[0].copy)

    def restart_failed(self) -> list[int]:
        """Restart the builds that have died or hang, and return the numbers of their copies."""
        watchdog, copies = self._watchdog, range(len(self.players))
        gap = watchdog.seconds_since_check()
        if gap < TICK:  # asking the system about each build at every step would be slow
            return []
        was_overdue = [watchdog.is_overdue(copy) for copy in copies]
        watchdog.count_silence(copies)
        failed = []
        for player in self.players:
            if gap > _LONG_WAIT:
                player.note_left_waiting()
            if failure := self._failure(player):
                self._restart(player, failure)
                failed.append(player.copy)
            elif watchdog.is_overdue(player.copy) and not was_overdue[player.copy]:
                hint = _editor_hint(player)
                logger.warning("Still waiting for the Unity Editor. %s Ctrl-C ends the run.", hint)
        return failed

    def close(self) -> None:
        players, self.players = self.players, []
        self.history = BuildHistory()  # the file may be built anew before its next use
        for player in players:
            player.connection.say_goodbye()
        deadline = time.monotonic() + TIME_TO_QUIT
        with ExitStack() as stack:  # goes on through a second Ctrl-C
            for player in players:
                stack.callback(player.close, deadline)

    def _listen(self, copy: int) -> Player:
        env = self._settings
        seed_offset = copy + launch_shift(env.seed, self._watchdog.restarts(copy))
        if self._launcher:
            ports = range(max(env.base_port, 1024), 65536)
            return Player(copy, seed_offset, env, ports, self._inbox.put)
        port = env.editor_port or EDITOR_PORT
        try:
            return Player(copy, seed_offset, env, range(port, port + 1), self._inbox.put)
        except PortsTaken:
            raise PortsTaken(
                f"Port {port}, which the Unity Editor calls, is in use. End the other trainer, or "
                "train a build with --env. For a second Editor, change its Editor Port in Project "
                "Settings, and set env_settings.editor_port to match."
            ) from None

    def _launch(self, player: Player) -> None:
        port = player.connection.port
        if self._launcher:
            restarts = self._watchdog.restarts(player.copy)
            player.attach_build(self._launcher.launch(player.copy, port, restarts))
        else:
            logger.info("Listening on port %d. Press Play in the Unity Editor.", port)

    def _failure(self, player: Player) -> str | None:
        if not player.build:
            return None  # the Editor may take as long as its user likes
        status, timeout = player.build.exit_status(), self._settings.timeout_wait
        if status is None and not self._watchdog.is_overdue(player.copy):
            return None
        if player.phase is Phase.GONE:
            cause = "quit. Was its window closed, or does the scene call Application.Quit?"
        elif status is None:
            # If the build has worked, neither the handshake nor a lack of agents is the cause.
            phase = Phase.RUNNING if self.history.has_worked else player.phase
            cause = f"was silent for {timeout} s. {_CAUSES_OF_SILENCE[phase]}"
        elif not (player.has_called or self.history.has_worked):
            cause = f"exited with status {status} before it connected. Does it need --no-graphics?"
        else:
            cause = f"exited with status {status}. It crashed, ran out of memory or was killed."
        return f"{player.name} {cause} Its log: {player.build.log or _UNITYS_LOG}"

    def _restart(self, player: Player, failure: str) -> None:
        player.close(deadline=time.monotonic())
        # A build that has never worked would only fail again. But a player that was left waiting
        # has not had its chance, and the build may be working for a worker in another process.
        if not (self.history.has_worked or player.was_left_waiting):
            raise RunError(failure)
        self._watchdog.count_restart(player.copy, failure)
        logger.warning("%s\nRestarting it.", failure)
        self.players[player.copy] = self._listen(player.copy)
        self._launch(self.players[player.copy])


def _check_time_scale(settings: RunSettings) -> None:
    scale = settings.engine_settings.time_scale
    if scale < _SLOWEST:
        raise UsageError(
            f"engine_settings.time_scale is {scale:g}, but Unity runs no slower than {_SLOWEST}. "
            f"Set it to {_SLOWEST}. For slow motion, also set target_frame_rate below "
            "capture_frame_rate."
        )
    if scale > _FASTEST_IN_EDITOR and settings.env_settings.env is None:
        raise UsageError(
            f"engine_settings.time_scale is {scale:g}, but the Unity Editor runs no faster than "
            f"{_FASTEST_IN_EDITOR}. Lower it, or train a build with --env."
        )


def _editor_hint(player: Player) -> str:
    if player.phase is Phase.AWAITED:
        return (
            "Press Play. If it is playing, look under ML-Agents in Project Settings: Connect "
            f"Trainer must be on, and the Editor Port must be {player.connection.port}, or be "
            "given as env_settings.editor_port."
        )
    return _NO_AGENT if player.phase is Phase.STARTING else "Press Play, or unpause it."
