"""A small stand-in for Unity, to run in a thread or to launch as a build.

Its task is `Sign`. Each agent sees a cue of +1 or -1 and a parameter, and answers four cues an
episode. The continuous action should have the cue's sign, and the discrete one should be 1 for +1
and 0 for -1; choice 2 is masked. An episode earns 1 at best, and 0 by chance.
"""

import json
import os
import random
import shlex
import struct
import subprocess
import sys
import threading
import time
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path

import grpc

from rltrain.environments.unity.messages import UnityMessage

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
PARAMETERS = bytes.fromhex("1e894c530f81ea11a9d0822485860400")
STATISTICS = bytes.fromhex("b7f7d8a1c8cef950b78bd3e165a78520")
EPISODE_LENGTH = 4


@dataclass
class Switches:
    behavior: str = "Sign"
    agents: int = 8
    teams: int = 1  # agents are dealt to them in turn
    package: str = "3.0.0"
    camera: bool = False  # adds a 20x20 PNG sensor, white for the cue +1 and black for -1
    board: bool = False  # adds an uncompressed 2x20x20 sensor, all zeros
    entities: bool = False  # adds a list of 3 entities with 2 features
    late_step: int | None = None  # when an agent of a second behaviour, Late, joins
    fault: str | None = None  # crash, hang, goodbye or nan
    fault_step: int = 3  # -1 is before connecting
    fault_seeds: list[int] | None = None  # only the launches that are given these seeds fail
    report: str | None = None  # a folder for SEED.json, written when told to stop


def make_build(folder, **switches):
    """Write a build into `folder` and give its path. `read_reports` tells what its players saw."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = folder / "switches.json"
    settings.write_text(json.dumps(asdict(Switches(report=str(folder), **switches))))
    command = [sys.executable, __file__, str(settings)]
    if sys.platform == "win32":
        build = folder / "Sign.cmd"
        build.write_text(f"@{subprocess.list2cmdline(command)} %*\n")
    else:
        build = folder / "Sign.x86_64"
        build.write_text(f'#!/bin/sh\n{shlex.join(command)} "$@"\n')
        build.chmod(0o755)
    return build


def read_reports(build):
    """By seed: arguments, returns, resets, masked_choices, and each constant parameter's values."""
    paths = build.parent.glob("[0-9]*.json")
    return {int(path.stem): json.loads(path.read_text()) for path in paths}


def play_in_thread(port, **switches):
    """Press Play. Once `thread` has ended, the player's `report` is whole."""
    player = Player(port, Switches(**switches))
    player.thread = threading.Thread(target=player.run, daemon=True)
    player.thread.start()
    return player


def open_channel(port):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(f"127.0.0.1:{port}", options=options)


def hello(package="3.0.0", protocol="1.5.0"):
    versions = {"communication_version": protocol, "package_version": package}
    return UnityMessage(header={"status": 200}, unity_output={"initialization": versions})


def floats(values, shape=None, **fields):
    data = struct.pack(f"<{len(values)}f", *values)
    return {"shape": shape or [len(values)], "float_data": {"data": data}, **fields}


def png(image):
    file = BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def frame(channel, body):
    return channel + struct.pack("<i", len(body)) + body


@dataclass
class Agent:
    id: int
    brain_name: str
    cue: int = 1
    age: int = 0
    reward: float = 0.0
    total: float = 0.0


class Player:
    def __init__(self, port, switches):
        self.port, self.switches = port, switches
        names = [f"{switches.behavior}?team={team}" for team in range(switches.teams)]
        self.agents = [Agent(i, names[i % switches.teams]) for i in range(switches.agents)]
        self.announced = set()
        self.report = {"returns": [], "resets": 0, "masked_choices": 0, "parameters": {}}
        self.seed = None

    def run(self):
        self.fail_if_due(-1)
        with open_channel(self.port) as channel:
            self.call = channel.unary_unary(
                METHOD, UnityMessage.SerializeToString, UnityMessage.FromString
            )
            try:
                # A player in a thread may be up before the trainer listens.
                welcome = self.call(hello(self.switches.package), timeout=120, wait_for_ready=True)
                self.seed = welcome.unity_input.initialization.seed
                self.random = random.Random(self.seed)
                self.read_parameters(self.call(UnityMessage(header={"status": 200})))
                step = 0
                while self.step(step):
                    step += 1
            except grpc.RpcError:
                pass  # as Unity does, quit when the trainer has gone

    def is_due(self, fault, step):
        switches = self.switches
        chosen = switches.fault_seeds is None or self.seed in switches.fault_seeds
        return chosen and (fault, step) == (switches.fault, switches.fault_step)

    def fail_if_due(self, step):
        if self.is_due("crash", step):
            os._exit(7)
        if self.is_due("hang", step):
            time.sleep(120)

    def step(self, step):
        self.fail_if_due(step)
        if self.is_due("goodbye", step):
            self.call(UnityMessage(header={"status": 400}))
            return False
        if step == self.switches.late_step:
            self.agents.append(Agent(len(self.agents), "Late?team=0"))
        message = UnityMessage(header={"status": 200})
        for agent in self.agents:
            if agent.age == EPISODE_LENGTH:
                self.record(message, agent, done=True)
                self.report["returns"].append(agent.total)
                body = struct.pack("<i11sfi", 11, b"Sign/Return", agent.total, 0)
                message.unity_output.step.side_channel += frame(STATISTICS, body)
                agent.age, agent.total = 0, 0.0
            agent.cue = float("nan") if self.is_due("nan", step) else self.random.choice((-1, 1))
            self.record(message, agent, done=False)
        reply = self.call(message)
        if reply.header.status != 200:
            return False
        self.read_parameters(reply)
        if reply.unity_input.step.reset:
            self.report["resets"] += 1
            self.agents = [Agent(agent.id, agent.brain_name) for agent in self.agents]
        else:
            self.act(reply.unity_input.step.agent_actions)
        return True

    def record(self, message, agent, done):
        output = message.unity_output
        if agent.brain_name not in self.announced:
            self.announced.add(agent.brain_name)
            spec = {"continuous_size": 1, "branch_count": 1, "branch_sizes": [3]}
            output.initialization.brain_parameters.add(
                brain_name=agent.brain_name, action_spec=spec
            )
        level = self.report["parameters"].get("level", [0])[-1]
        observations = [floats([agent.cue, level], name="VectorSensor")]
        if self.switches.camera:
            observations.insert(0, self.photograph(agent))
        if self.switches.board:
            layout = {"dimension_properties": [1, 2, 2], "name": "Board"}
            observations.insert(0, floats([0] * 800, [2, 20, 20], **layout))
        if self.switches.entities:
            rows = [agent.cue, 1, 2, 3, 0, 0]
            observations.insert(0, floats(rows, [3, 2], dimension_properties=[4, 1], name="List"))
        output.step.agent_infos[agent.brain_name].value.add(
            id=agent.id,
            reward=agent.reward,
            done=done,
            action_mask=[False, False, True],
            observations=observations,
        )
        agent.reward = 0.0

    def photograph(self, agent):
        from PIL import Image  # most launches can save the time

        channels_first = int(self.switches.package[0]) >= 3
        return {
            "name": "CameraSensor",
            "shape": [3, 20, 20] if channels_first else [20, 20, 3],
            "dimension_properties": [1, 2, 2] if channels_first else [2, 2, 1],
            "compression_type": 1,
            "compressed_data": png(Image.new("RGB", (20, 20), "white" if agent.cue > 0 else 0)),
        }

    def act(self, agent_actions):
        actions = {name: iter(agent_actions[name].value) for name in self.announced}
        for agent in self.agents:
            action = next(actions[agent.brain_name])
            (number,), (choice,) = action.continuous_actions, action.discrete_actions
            self.report["masked_choices"] += choice == 2
            right = (number * agent.cue > 0) + (choice == (agent.cue > 0))
            agent.reward = (right - 1) / EPISODE_LENGTH
            agent.total += agent.reward
            agent.age += 1

    def read_parameters(self, reply):
        data = reply.unity_input.step.side_channel
        while data:
            channel, size = struct.unpack_from("<16si", data)
            body, data = data[20 : 20 + size], data[20 + size :]
            if channel == PARAMETERS:
                (length,) = struct.unpack_from("<i", body)
                name, kind, value = struct.unpack_from(f"<{length}sif", body, 4)
                if kind == 0:
                    self.report["parameters"].setdefault(name.decode(), []).append(value)


def main(settings, *arguments):
    switches = Switches(**json.loads(Path(settings).read_text()))
    if "-logFile" in arguments:
        Path(arguments[arguments.index("-logFile") + 1]).write_text(f"{os.getpid()}\n")
    player = Player(int(arguments[arguments.index("--mlagents-port") + 1]), switches)
    player.run()
    report = {**player.report, "arguments": arguments}
    Path(switches.report, f"{player.seed}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
