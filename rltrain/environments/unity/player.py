"""The ML-Agents protocol with one Unity process: handshake, steps, resets and closing."""

import time
from collections.abc import Callable, Iterable
from enum import Enum, auto

import numpy as np
from google.protobuf.message import DecodeError

from rltrain.config.settings import EnvSettings
from rltrain.environments.unity.connection import GOODBYE, Connection
from rltrain.environments.unity.launcher import Build
from rltrain.environments.unity.messages import GO_ON, Message, UnityMessage
from rltrain.environments.unity.versions import parse_version
from rltrain.errors import RunError
from rltrain.seeds import shift_seed
from rltrain.specs import Array

COMMUNICATION_VERSION = "1.5.0"
_CAPABILITIES = dict.fromkeys(
    (
        "base",
        "concatenated_pngs",
        "channel_mapping",
        "hybrid_actions",
        "variable_length_observations",
        "groups",
    ),
    True,
)


class Phase(Enum):
    """How far a player has come in the protocol."""

    AWAITED = auto()  # has not called yet
    GREETED = auto()  # is halfway through the handshake
    STARTING = auto()  # has reported no agent yet
    RUNNING = auto()
    GONE = auto()


class Player:
    """The Editor, or one launch of a build. Only `on_request` runs outside the trainer's thread."""

    def __init__(
        self,
        copy: int,
        seed_offset: int,
        settings: EnvSettings,
        ports: range,
        on_request: Callable[[tuple["Player", bytes]], None],
    ):
        self.copy, self.seed_offset = copy, seed_offset
        self.name = "The Unity Editor" if settings.env is None else f"Unity player {copy}"
        self.build: Build | None = None
        self.phase = Phase.AWAITED
        self.has_called = False
        self.was_left_waiting = False  # the trainer did not read its requests for a long time
        self.package_version = ""
        self._outbox = b""  # side-channel frames for the next reply
        self.must_reset = False
        self.brains: dict[str, Message] = {}  # announced, by brain name
        self.checked: set[str] = set()  # brain names whose spec has been compared
        self._settings = settings
        self._reads_deprecated_actions = False
        self._reply = UnityMessage()
        self.connection = Connection(settings.host, ports, lambda data: on_request((self, data)))

    @property
    def package_major(self) -> int:
        return parse_version(self.package_version)[0]

    @property
    def has_started(self) -> bool:
        return self.phase in (Phase.STARTING, Phase.RUNNING)

    def attach_build(self, build: Build) -> None:
        self.build = build

    def note_request(self) -> None:
        self.has_called = True

    def note_left_waiting(self) -> None:
        self.was_left_waiting = True

    def note_step(self, new_brains: Iterable[Message]) -> None:
        """Note that the player has sent a step, and the behaviours that it announced with it."""
        self.phase = Phase.RUNNING
        for brain in new_brains:
            self.brains[brain.brain_name] = brain

    def note_checked(self, brain_name: str) -> None:
        self.checked.add(brain_name)

    def request_reset(self) -> None:
        """Have the next reply tell the player to reset its scene."""
        self.must_reset = True

    def queue_frames(self, frames: bytes) -> None:
        """Add side-channel frames to the next reply."""
        self._outbox += frames

    def parse(self, data: bytes) -> Message:
        try:
            return UnityMessage.FromString(data)
        except DecodeError as error:
            raise self.malformed("a message that cannot be parsed") from error

    def malformed(self, what: str) -> RunError:
        return RunError(
            f"{self.name} sent {what}. "
            f"Is the program on port {self.connection.port} an unchanged ML-Agents package?"
        )

    def greet(self, hello: Message) -> None:
        version = parse_version(hello.communication_version)
        if version[0] != 1:
            raise RunError(
                f"{self.name} speaks version {hello.communication_version} of the ML-Agents "
                f"protocol, and rltrain {COMMUNICATION_VERSION}. Use a package from 2.0 to 4.x."
            )
        self._reads_deprecated_actions = version < (1, 3)
        self.package_version = hello.package_version
        self.phase, self.must_reset, self.brains, self.checked = Phase.GREETED, False, {}, set()
        initialization = {
            "seed": shift_seed(self._settings.seed, self.seed_offset),
            "communication_version": COMMUNICATION_VERSION,
            "package_version": "rltrain",  # some packages refuse numbers that they do not know
            "capabilities": _CAPABILITIES,
            "num_areas": self._settings.num_areas,
        }
        self._send(UnityMessage(unity_input={"initialization": initialization}))

    def start(self, first_frames: bytes) -> None:
        self.phase, self.must_reset = Phase.STARTING, True
        self._outbox = first_frames + self._outbox
        self.answer()

    def add_actions(self, brain_name: str, continuous: Array, discrete: Array) -> None:
        add = self._reply.unity_input.step.agent_actions[brain_name].value.add
        if self._reads_deprecated_actions:
            for row in np.hstack([continuous, discrete]).tolist():
                add(deprecated_actions=row)
        else:
            for numbers, choices in zip(continuous.tolist(), discrete.tolist(), strict=True):
                add(continuous_actions=numbers, discrete_actions=choices)

    def answer(self) -> None:
        """Send the actions that were added, with any queued frames and request to reset."""
        reply, self._reply = self._reply, UnityMessage()
        step = reply.unity_input.step
        step.SetInParent()  # even if empty, or Unity gives later actions to the wrong agents
        step.reset, step.side_channel = self.must_reset, self._outbox
        self.must_reset, self._outbox = False, b""
        self._send(reply)

    def acknowledge_goodbye(self) -> None:
        self.phase = Phase.GONE
        self.connection.reply(GOODBYE)

    def close(self, deadline: float) -> None:
        """Tell the player to stop. If connected, it has until `deadline` on the monotonic clock."""
        timeout = 0 if self.phase is Phase.AWAITED else max(0, deadline - time.monotonic())
        self.phase = Phase.GONE
        self.connection.say_goodbye()
        try:
            if self.build:
                self.build.end(timeout)
            else:
                self.connection.wait_until_told(min(timeout, 1))  # the Editor may be paused
        finally:
            self.connection.close()

    def _send(self, reply: Message) -> None:
        reply.header.status = GO_ON
        self.connection.reply(reply.SerializeToString())
