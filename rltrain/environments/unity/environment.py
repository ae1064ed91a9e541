"""Unity behind the `Environment` interface."""

import logging
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from uuid import UUID

import attrs

from rltrain.config.parameters import Sampler
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, EnvironmentClosed, News
from rltrain.environments.unity.batches import TeamBatch
from rltrain.environments.unity.decoder import Decoder
from rltrain.environments.unity.image_order import ORDER_KEY, player_metadata
from rltrain.environments.unity.messages import CLOSING, Message
from rltrain.environments.unity.player import Phase, Player
from rltrain.environments.unity.player_pool import PlayerPool
from rltrain.environments.unity.side_channels import (
    IncomingMessage,
    SideChannel,
    read_frames,
    write_frame,
)
from rltrain.environments.unity.standard_channels import (
    EngineChannel,
    StatisticsChannel,
    parameter_frames,
)
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions, BehaviorSpec, ObservationSpec

logger = logging.getLogger(__name__)


class UnityEnvironment(Environment):
    """The Editor, or copies of a build, which start at once and write logs into `log_folder`."""

    def __init__(
        self,
        settings: RunSettings,
        *,
        log_folder: Path | None = None,
        side_channels: Sequence[SideChannel] = (),
    ):
        self.specs = {}
        self._settings = settings.env_settings
        self._parameters: dict[str, Sampler] = {}
        self._statistics = StatisticsChannel()
        self._channels: dict[bytes, SideChannel] = {}
        for channel in (EngineChannel(settings.engine_settings), self._statistics, *side_channels):
            if self._channels.setdefault(channel.channel_id.bytes_le, channel) is not channel:
                raise UsageError(f"Two side channels have the id {channel.channel_id}.")
        self._package_versions: set[str] = set()
        self._decoders: dict[str, Decoder] = {}  # by brain name
        self._abandoned: set[int] = set()
        self._ends_with_window = False
        self._closed_because: str | None = None  # once the user has ended it
        # Between `poll` and `send`:
        self._batches: dict[tuple[str, int], TeamBatch] = {}  # by behaviour and team
        self._waiting: list[Player] = []
        self._pool = PlayerPool(settings, log_folder)

    def reset(self) -> None:
        # Unity can only be told in a reply, so each player takes one more step, which is dropped.
        for player in self._pool.players:
            if player.has_started:
                player.request_reset()
                self._abandoned.add(player.copy)

    def poll(self) -> News:
        if self._closed_because:
            raise EnvironmentClosed(self._closed_because)
        self._batches = {}
        requests = self._pool.requests()
        self._abandoned.update(self._pool.restart_failed())
        self._post_queued_messages()
        for player, data in requests:
            if player.phase is not Phase.GONE:
                self._receive(player, player.parse(data))
            elif player in self._pool.players:
                player.acknowledge_goodbye()
        abandoned, self._abandoned = sorted(self._abandoned), set()
        steps = [batch.steps() for batch in self._batches.values()]
        return News(steps, abandoned, self._statistics.take())

    def send(self, actions: Sequence[Actions]) -> None:
        for batch, answer in zip(self._batches.values(), actions, strict=True):
            batch.split_actions(answer)
        self._post_queued_messages()
        while self._waiting:
            self._waiting.pop(0).answer()

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        # Sending a sampler again would restart its draws.
        changed = {
            name: sampler
            for name, sampler in parameters.items()
            if sampler != self._parameters.get(name)
        }
        self._parameters.update(changed)
        for player in self._pool.players:
            if player.has_started:
                frames = parameter_frames(changed, self._settings.seed, player.seed_offset)
                player.queue_frames(frames)

    def end_with_window(self) -> None:
        self._ends_with_window = True

    def close(self) -> None:
        self._pool.close()

    def _receive(self, player: Player, message: Message) -> None:
        output = message.unity_output
        if message.header.status == CLOSING:
            player.acknowledge_goodbye()
            # A build that quits is restarted, or an unattended run would end as if it were done.
            if not player.build:
                self._closed_because = "The Unity Editor left Play mode."
            elif self._ends_with_window:
                self._closed_because = "The game's window was closed."
            if self._closed_because:
                raise EnvironmentClosed(self._closed_because)
        elif output.initialization.communication_version:
            self._greet(player, output.initialization)
        elif player.phase is Phase.AWAITED:
            raise player.malformed("a first message that is no handshake")
        elif player.phase is Phase.GREETED:
            player.start(self._first_frames(player))
        else:
            self._step(player, output)

    def _greet(self, player: Player, hello: Message) -> None:
        if player.has_started:  # the Editor crashed, and is playing again
            self._abandoned.add(player.copy)
        player.greet(hello)
        if hello.package_version not in self._package_versions:
            self._package_versions.add(hello.package_version)
            logger.info("Connected to Unity, with ML-Agents package %s.", hello.package_version)
            if player.package_major < 2:
                logger.warning(
                    "That package can train, but cannot load the models that rltrain exports. "
                    "Update com.unity.ml-agents to 2.0 or later before you use them."
                )

    def _step(self, player: Player, output: Message) -> None:
        player.note_step(output.initialization.brain_parameters)
        self._deliver_messages(player, output.step.side_channel)
        wants_actions = False
        for brain_name in sorted(infos := output.step.agent_infos):  # a map has no set order
            if (records := infos[brain_name].value[:]) and not player.must_reset:
                batch = self._batch(player, brain_name, records[0])
                wants_actions |= batch.add(player, brain_name, records)
        if wants_actions:
            self._waiting.append(player)
        else:
            player.answer()

    def _batch(self, player: Player, brain_name: str, first: Message) -> TeamBatch:
        if brain_name not in player.checked:
            self._learn_spec(player, brain_name, first)
        decoder = self._decoders[brain_name]
        key = decoder.behavior, decoder.team
        if key not in self._batches:
            self._batches[key] = TeamBatch(decoder)
        return self._batches[key]

    def _learn_spec(self, player: Player, brain_name: str, first: Message) -> None:
        if brain_name not in player.brains:
            raise player.malformed(f"agents of {brain_name!r} without announcing that behaviour")
        metadata = player_metadata(player.package_version, self._settings.float_image_order)
        decoder = Decoder(
            player.brains[brain_name],
            first,
            package_major=player.package_major,
            float_image_order=metadata[ORDER_KEY],
        )
        spec = attrs.evolve(decoder.spec, metadata=metadata)
        known = self.specs.setdefault(decoder.behavior, spec)
        if known != decoder.spec:
            raise RunError(
                f"Agents of behaviour {decoder.behavior!r} differ. Make them alike, or give each "
                f"kind a Behavior Name of its own.\n  The first: {_describe(known)}\n"
                f"  Team {decoder.team} of copy {player.copy}: {_describe(decoder.spec)}"
            )
        self._decoders.setdefault(brain_name, decoder)
        player.note_checked(brain_name)
        self._pool.history.note_working()

    def _first_frames(self, player: Player) -> bytes:
        frames = parameter_frames(self._parameters, self._settings.seed, player.seed_offset)
        for channel in self._channels.values():
            for message in channel.first_messages():
                frames += write_frame(channel.channel_id, message.buffer)
        return frames

    def _post_queued_messages(self) -> None:
        for channel in self._channels.values():
            while channel.message_queue:
                frame = write_frame(channel.channel_id, channel.message_queue.pop(0))
                for player in self._pool.players:
                    player.queue_frames(frame)

    def _deliver_messages(self, player: Player, frames: bytes) -> None:
        try:
            for key, body in read_frames(frames):
                if key not in self._channels:
                    self._channels[key] = SideChannel(UUID(bytes_le=key))  # which drops them
                    logger.warning("Skipping Unity's unknown side channel %s.", UUID(bytes_le=key))
                self._channels[key].on_message_received(IncomingMessage(body))
        except struct.error as error:
            raise RunError(
                f"{player.name} sent a side-channel message that ends too early. "
                "Do both ends of each channel agree on its values and their order?"
            ) from error


def _describe_sensor(sensor: ObservationSpec) -> str:
    compression = " as PNG" if sensor.dtype == "uint8" else ""
    role = " as a goal" if sensor.is_goal else ""
    return f"{sensor.name} {list(sensor.shape)}{compression}{role}"


def _describe(spec: BehaviorSpec) -> str:
    sensors = ", ".join(map(_describe_sensor, spec.observations))
    return (
        f"{sensors or 'no sensors'}; {spec.actions.continuous_size} continuous actions; "
        f"branches {list(spec.actions.branches)}"
    )
