"""The ML-Agents protocol, with the test in the Editor's place."""

import socket
import struct
from contextlib import ExitStack, closing
from uuid import UUID

import numpy as np
import pytest

from rltrain.config.parameters import ConstantSampler
from rltrain.config.settings import EngineSettings
from rltrain.environments.interface import EnvironmentClosed
from rltrain.environments.unity import connection, player_pool
from rltrain.environments.unity.environment import UnityEnvironment
from rltrain.environments.unity.messages import UnityMessage
from rltrain.environments.unity.side_channels import OutgoingMessage, SideChannel
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions, Statistic
from tests.environments.unity import player
from tests.environments.unity.loop import drive, free_port, run_settings
from tests.environments.unity.player import STATISTICS, floats, frame, hello
from tests.processes.fake_clock import ManualClock, retry
from tests.wine import not_under_wine

EMPTY = bytes.fromhex("0a0308c801")
CLOSING = bytes.fromhex("0a03089003")
CHAT = UUID("621f0a70-4f87-11ea-a6bf-784f4387d1f7")


@pytest.fixture(autouse=True)
def port(monkeypatch):
    monkeypatch.setattr(player_pool, "EDITOR_PORT", free_port())
    return player_pool.EDITOR_PORT


class Editor:
    """Sends what the test writes, and has the environment take it in."""

    def __init__(self, environment, call):
        self.environment, self.call = environment, call
        environment.reset()

    def say(self, message):
        data = message if isinstance(message, bytes) else message.SerializeToString()
        self.future = self.call.future(data)
        for _ in retry():
            news = self.environment.poll()
            if news.steps or news.abandoned or self.future.done():
                return news

    def shake_hands(self, **versions):
        self.say(hello(**versions))
        self.say(EMPTY)
        return self

    def reply(self):
        return UnityMessage.FromString(self.future.result(30)).unity_input


@pytest.fixture
def connect(port, monkeypatch):
    def connect(side_channels=(), **env):
        environment = UnityEnvironment(run_settings(**env), side_channels=side_channels)
        stack.enter_context(closing(environment))
        channel = stack.enter_context(player.open_channel(port))
        return Editor(environment, channel.unary_unary(player.METHOD))

    monkeypatch.setattr(player_pool, "TICK", 0.005)
    monkeypatch.setattr(player_pool, "TIME_TO_QUIT", 0)
    with ExitStack() as stack:
        yield connect


def step(side_channel=b"", brain=None, **teams):
    """Records of `Ball` as `team0=[...]`. Each agent observes its own id, unless told otherwise."""
    message = UnityMessage(header={"status": 200})
    output = message.unity_output
    output.step.side_channel = side_channel
    for team, records in teams.items():
        name = f"Ball?team={team[-1]}"
        fields = brain or {"action_spec": {"continuous_size": 1}}
        output.initialization.brain_parameters.add(brain_name=name, **fields)
        for record in records:
            fields = {"observations": [floats([record["id"]], name="Id")], **record}
            output.step.agent_infos[name].value.add(**fields)
    return message


def echo(news):
    return [
        Actions(each.decisions.observations[0], np.zeros((len(each.decisions.agent), 0), int))
        for each in news.steps
    ]


def test_the_handshake_carries_the_seed_the_engine_and_the_parameters(connect):
    editor = connect(seed=7, num_areas=3)
    editor.environment.set_parameters({"g": ConstantSampler(value=1)})
    assert editor.environment.poll().steps == []

    editor.say(hello())
    first = editor.reply().initialization
    assert (first.seed, first.num_areas, first.communication_version) == (7, 3, "1.5.0")
    assert first.capabilities.hybrid_actions
    editor.say(EMPTY)
    frames = editor.reply().step.side_channel.hex()
    assert "2c3451e97e4fea11b238784f4387d1f708000000020000000000a041" in frames
    assert frames.count("1e894c530f81ea11a9d08224858604000d0000000100000067000000000000803f") == 1


def test_actions_reach_the_deciding_agents_of_each_team(connect):
    editor = connect().shake_hands()
    ending = {"id": 4, "done": True}
    news = editor.say(step(team1=[ending, {"id": 9}, ending, {"id": 4}], team0=[{"id": 2}]))
    assert [(each.behavior, each.team) for each in news.steps] == [("Ball", 0), ("Ball", 1)]
    assert news.steps[1].endings.agent.tolist() == [4]

    editor.environment.send(echo(news))
    actions = editor.reply().step.agent_actions
    assert [each.continuous_actions[0] for each in actions["Ball?team=1"].value] == [9, 4]
    assert [each.continuous_actions[0] for each in actions["Ball?team=0"].value] == [2]


def test_endings_alone_get_an_empty_step(connect):
    editor = connect().shake_hands()
    editor.environment.send(echo(editor.say(step(team0=[{"id": 1, "done": True}]))))
    assert editor.future.result(30).hex() == "0a0308c8011a020a00"


def test_an_old_package_gets_a_warning_and_the_deprecated_actions(connect, caplog):
    editor = connect().shake_hands(package="1.0.8-preview", protocol="1.0.0")
    assert "cannot load the models" in caplog.text
    editor.say(step(brain={"deprecated_action_sizes": [2, 3]}, team0=[{"id": 0}]))
    editor.environment.send([Actions(np.zeros((1, 0), np.float32), np.array([[1, 2]]))])
    (action,) = editor.reply().step.agent_actions["Ball?team=0"].value
    assert (action.deprecated_actions, action.discrete_actions) == ([1, 2], [])


@not_under_wine("gRPC itself hangs or aborts on large messages")
def test_a_message_may_exceed_four_megabytes(connect):
    observation = {"shape": [2**21], "float_data": {"data": bytes(2**23)}}
    news = connect().shake_hands().say(step(team0=[{"id": 0, "observations": [observation]}]))
    assert news.steps[0].decisions.observations[0].shape == (1, 2**21)


def test_playing_again_after_a_crash_abandons_the_episodes(connect):
    editor = connect().shake_hands()
    editor.environment.send(echo(editor.say(step(team0=[{"id": 0}]))))
    assert editor.say(hello()).abandoned == [0]


def test_leaving_play_mode_is_answered_and_ends_the_run(connect):
    editor = connect().shake_hands()
    with pytest.raises(EnvironmentClosed):
        editor.say(CLOSING)
    assert editor.future.result(30) == CLOSING


def test_closing_answers_the_open_request(connect):
    editor = connect().shake_hands()
    editor.say(step(team0=[{"id": 0}]))
    editor.environment.close()
    assert editor.future.result(30) == CLOSING


def test_the_editor_is_awaited_past_the_timeout(connect, caplog, monkeypatch):
    ManualClock(monkeypatch).run_while(lambda: True)
    editor = connect(timeout_wait=5)
    drive(editor.environment, until=lambda _: "Connect Trainer must be on" in caplog.text)
    assert editor.shake_hands().say(step(team0=[{"id": 0}])).steps


class Chat(SideChannel):
    def first_messages(self):
        yield self.text("hello")

    def on_message_received(self, message):
        self.queue_message_to_send(self.text(message.read_string().upper()))

    def text(self, text):
        message = OutgoingMessage()
        message.write_string(text)
        return message


def test_side_channels(connect, caplog):
    editor = connect([Chat(CHAT)]).shake_hands()
    assert editor.reply().step.side_channel.endswith(frame(CHAT.bytes_le, b"\5\0\0\0hello"))

    frames = frame(bytes(16), b"?") * 2 + frame(CHAT.bytes_le, b"\2\0\0\0hi")
    frames += frame(STATISTICS, struct.pack("<i4sfi", 4, b"Wins", 0.5, 2))
    news = editor.say(step(frames, team0=[{"id": 0}]))
    editor.environment.send(echo(news))
    assert news.statistics == [Statistic("Wins", 0.5, "sum")]
    assert editor.reply().step.side_channel == frame(CHAT.bytes_le, b"\2\0\0\0HI")
    assert caplog.text.count("unknown side channel") == 1


UNANNOUNCED = step(team0=[{"id": 0}])
UNANNOUNCED.unity_output.ClearField("initialization")


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (b"\xff\xff", "cannot be parsed"),
        (hello(protocol="2.0.0"), "speaks version 2.0.0"),
        (UNANNOUNCED, "without announcing"),
        (step(team0=[{"id": 1}, {"id": 1}]), "two decisions"),
        (step(b"short"), "ends too early"),
        (step(STATISTICS + struct.pack("<i", -20)), "ends too early"),
        (step(frame(STATISTICS, struct.pack("<ifi", 0, 0, 9))), "unknown aggregation"),
        (step(brain={"deprecated_action_sizes": [0]}, team0=[{"id": 0}]), r"branches of \[0\]"),
        (
            step(team0=[{"id": 0}], team1=[{"id": 1, "observations": [floats([1, 2])]}]),
            r"(?s)'Ball' differ.*Id \[1\].*Team 1 .*\[2\]",
        ),
    ],
)
def test_a_malformed_message_ends_the_run(connect, message, complaint):
    editor = connect().shake_hands()
    with pytest.raises(RunError, match=complaint):
        editor.say(message)


def test_the_handshake_cannot_be_skipped(connect):
    with pytest.raises(RunError, match="no handshake"):
        connect().say(EMPTY)


def test_a_reset_starts_new_episodes_with_the_new_parameters(port):
    with closing(UnityEnvironment(run_settings())) as environment:
        environment.set_parameters({"level": ConstantSampler(value=1)})
        environment.reset()
        unity = player.play_in_thread(port, camera=True, late_step=2)
        drive(environment, until=lambda _: "Late" in environment.specs)
        for level in (1, 2):
            environment.set_parameters({"level": ConstantSampler(value=level)})
        environment.reset()
        history = drive(environment, until=lambda history: history[-1].statistics)
    unity.thread.join(30)

    assert [copy for news in history for copy in news.abandoned] == [0] == history[0].abandoned
    signs = [steps for news in history for steps in news.steps if steps.behavior == "Sign"]
    assert [len(steps.endings.agent) for steps in signs] == [0, 0, 0, 0, 8]
    assert all((steps.decisions.observations[1][:, 1] == 2).all() for steps in signs)
    assert unity.report["parameters"] == {"level": [1, 2]}
    assert unity.report["returns"] == [1] * 9


def test_what_the_editor_cannot_do_is_refused(port):
    with pytest.raises(UsageError, match="--num-envs 2 needs a build"):
        UnityEnvironment(run_settings(num_envs=2))
    with closing(UnityEnvironment(run_settings())), pytest.raises(UsageError, match="is in use"):
        UnityEnvironment(run_settings())


def test_a_port_lost_after_it_was_seen_free_is_passed_over(port, monkeypatch):
    addresses = connection.addresses_of("localhost")
    monkeypatch.setattr(connection, "addresses_of", lambda host: addresses)
    monkeypatch.setattr(connection, "_can_bind", lambda address, port: True)
    family = socket.AF_INET6 if ":" in addresses[-1] else socket.AF_INET
    with socket.create_server((addresses[-1], port), family=family):
        server = connection.Connection("localhost", range(port, 65536), print)
        server.close()
    assert server.port > port
    socket.create_server(("127.0.0.1", port)).close()  # the half that was bound is free again


def test_addresses(monkeypatch):
    monkeypatch.setattr(connection, "_can_bind", lambda address, port: address.startswith("127."))
    assert connection.addresses_of("localhost") == ["127.0.0.1"]
    assert connection.addresses_of("127.0.0.2") == ["127.0.0.1", "127.0.0.2"]
    with pytest.raises(UsageError, match="not an address of this machine"):
        connection.addresses_of("::1")


@pytest.mark.parametrize(
    ("package", "setting", "first_channel"),
    [
        ("4.0.0", None, [0, 2, 4]),
        ("4.0.1-pre.2", None, [0, 1, 2]),
        ("4.10.0", None, [0, 1, 2]),
        ("4.0.0", "chw", [0, 1, 2]),
        ("4.2.0", "hwc", [0, 2, 4]),
    ],
)
def test_float_images_are_read_in_the_packages_order(connect, package, setting, first_channel):
    editor = connect(float_image_order=setting).shake_hands(package=package)
    board = floats(range(6), [2, 1, 3], dimension_properties=[1, 2, 2])
    [steps] = editor.say(step(team0=[{"id": 0, "observations": [board]}])).steps
    assert steps.decisions.observations[0][0, 0, 0].tolist() == first_channel


def test_the_editor_may_call_another_port(monkeypatch):
    monkeypatch.setattr(player_pool, "TIME_TO_QUIT", 0)
    with (
        closing(UnityEnvironment(run_settings(editor_port=(port := free_port())))) as environment,
        player.open_channel(port) as channel,
    ):
        editor = Editor(environment, channel.unary_unary(player.METHOD)).shake_hands()
        assert editor.say(step(team0=[{"id": 0}])).steps


@pytest.mark.parametrize(("scale", "cause"), [(0.25, "no slower than 1"), (101, "no faster")])
def test_a_time_scale_that_unity_would_change_is_refused(scale, cause):
    with pytest.raises(UsageError, match=cause):
        UnityEnvironment(run_settings(engine=EngineSettings(time_scale=scale)))
