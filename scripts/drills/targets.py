"""The fuzz targets: each damages one kind of valid input, and gives it to rltrain."""

import io
import json
import logging
import shutil
import struct
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import torch
import yaml
from PIL import Image

from rltrain.config.loading import convert_config, load_settings
from rltrain.environments.unity.demo_reader import HEADER_SIZE, read_demo
from rltrain.environments.unity.demo_writer import write_demo
from rltrain.environments.unity.messages import AgentInfoActionPair, UnityMessage
from rltrain.errors import RltrainError, UsageError
from rltrain.outputs.checkpoint import read_content
from rltrain.specs import ActionSpec, BehaviorSpec
from rltrain.training.trainers.demonstrations import load_demonstrations
from rltrain.workflows.export import export
from rltrain.workflows.inspect import describe
from scripts.drills.kills import ROOT, plain
from scripts.drills.mutations import mutate_bytes, mutate_field, mutate_tree
from tests.environments.unity import player
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import Run, behavior

TARGETS = ("config", "settings", "demo", "checkpoint", "mlagents", "run_files", "onnx", "unity")
ACTIONS = {"continuous_size": 1, "branch_count": 1, "branch_sizes": [3]}
NETWORK = {"hidden_units": 8, "num_layers": 1, "normalize": True}
REPLAYING = behavior(
    trainer_type="sac",
    hyperparameters={
        "batch_size": 4,
        "buffer_size": 40,
        "steps_per_update": 10,
        "save_replay_buffer": True,
        "prioritized_replay": True,
    },
    network_settings=NETWORK,
    self_play={"save_steps": 10, "swap_steps": 5, "window": 2},
    evaluation={"interval": 10},
    max_steps=30,
)
LESSON = {"behavior": "A", "measure": "reward", "threshold": 9, "min_lesson_length": 2}
PARAMETERS = {
    "step_size": {
        "curriculum": [
            {"name": "first", "value": 1, "completion_criteria": LESSON},
            {"name": "second", "value": 0.5},
        ]
    }
}


class Targets:
    """Has a method for each name in `TARGETS`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.scratch = folder, folder / "scratch"
        logging.disable()

    def attempt(self, target: str, seed: int) -> str:
        """Give `accepted`, `refused`, or what went wrong."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        try:
            getattr(self, target)(Random(seed))
        except RltrainError as error:
            return "refused" if "Traceback" not in str(error) else str(error)
        except Exception:
            return traceback.format_exc(limit=-3)[-1500:]
        return "accepted"

    def close(self) -> None:
        logging.disable(logging.NOTSET)

    def config(self, random: Random) -> None:
        data = random.choice(sorted(ROOT.glob("configs/*.yaml"))).read_bytes()
        path = self.scratch / "config.yaml"
        path.write_bytes(_damage(data, yaml.safe_load, yaml.dump, random))
        load_settings(path)
        convert_config(path)

    def settings(self, random: Random) -> None:
        """A config that is accepted must also train. Only how long it does is held still."""
        recurrent = behavior(
            hyperparameters={"batch_size": 8, "buffer_size": 16, "learning_rate": 0.1},
            network_settings=NETWORK | {"memory": {"memory_size": 4, "sequence_length": 2}},
            reward_signals={"extrinsic": {"gamma": 0.9}, "rnd": {"strength": 0.1}},
            time_horizon=5,
            keep_checkpoints=1,
            checkpoint_interval=99,
        )
        sound = {"A": random.choice([recurrent, REPLAYING])}
        run = self._run(self.scratch)
        damaged = mutate_tree(sound, random)
        with suppress(AttributeError, KeyError, TypeError):
            damaged["A"]["hyperparameters"].pop("steps_per_update")
        run.config["behaviors"] = damaged
        run.train(max_steps=20)

    def demo(self, random: Random) -> None:
        path, spec = self.scratch / "a.demo", BehaviorSpec((), ActionSpec(1, (3,)))
        action = {"continuous_actions": [0.5], "discrete_actions": [1]}
        pairs = [
            AgentInfoActionPair(agent_info=_record(1, done=n == 2), action_info=action)
            for n in range(4)
        ]

        def write() -> bytes:
            with path.open("wb") as file:
                write_demo(file, "A", spec, [[each.SerializeToString() for each in pairs]], 0)
            return path.read_bytes()

        data, spec = write(), read_demo(path).spec
        if (chance := random.random()) < 0.5:
            mutate_field(pairs, random)
            write()
        else:
            cut = len(data) if chance < 0.8 else 2 * HEADER_SIZE
            path.write_bytes(mutate_bytes(data[:cut], random) + data[cut:])
        describe(path)
        load_demonstrations(path, "A", spec)

    def checkpoint(self, random: Random) -> None:
        run = self._trained_copy()
        self._use_damaged(run, run.path / "A" / "A-30.pt", random)

    def mlagents(self, random: Random) -> None:
        run = self._run(self.scratch)
        run.config["behaviors"]["A"] = behavior()
        self._use_damaged(run, Learner().save(run.path, steps=30), random)

    def run_files(self, random: Random) -> None:
        run = self._trained_copy()
        path = run.path / random.choice(["run_logs/manifest.json", "A/A-30.replay.npz"])
        data = path.read_bytes()
        if path.suffix == ".json":
            path.write_bytes(_damage(data, json.loads, json.dumps, random))
        else:
            path.write_bytes(mutate_bytes(data, random))
        run.train(resume=True, max_steps=50)

    def onnx(self, random: Random) -> None:
        path = self.scratch / "a.onnx"
        path.write_bytes(mutate_bytes((self._trained.path / "A.onnx").read_bytes(), random))
        json.dumps(describe(path))

    def unity(self, random: Random) -> None:
        """A run with the Editor, whose part is read from a script."""
        messages = list(_conversation())
        if changes_a_field := random.random() < 0.6:
            mutate_field(messages, random)
        script = [each.SerializeToString(deterministic=True) for each in messages]
        if not changes_a_field:
            number = random.randrange(len(script))
            script[number] = mutate_bytes(script[number], random)
        script.append(UnityMessage(header={"status": 400}).SerializeToString())

        run = Run(self.scratch, env=None)
        settings = behavior(hyperparameters={"batch_size": 4, "buffer_size": 4, "num_epoch": 1})
        run.config |= {"behaviors": {}, "default_settings": settings}
        with patch("rltrain.environments.unity.player.Connection") as connection:

            def connect(host: str, ports: range, hear: Callable[[bytes], None]) -> Any:
                connection.reply = lambda _: script and hear(script.pop(0))
                connection.reply(b"")
                return connection

            connection.side_effect = connect
            run.train()

    def _use_damaged(self, run: Run, path: Path, random: Random) -> None:
        data = path.read_bytes()
        if random.random() < 0.7:
            path.write_bytes(_save(mutate_tree(_load(data), random)))
        else:
            path.write_bytes(mutate_bytes(data, random))
            assert plain(read_content(path)) == plain(_load(data)), "the damage went unnoticed"
        with suppress(UsageError):
            json.dumps(describe(path))
        with suppress(RltrainError):
            export(path, self.scratch / "a.onnx")
        (run.path / "A" / "checkpoint.pt").write_bytes(path.read_bytes())
        run.train(resume=True, max_steps=50)

    def _run(self, folder: Path) -> Run:
        run = Run(folder, teams=2)
        run.config |= {"behaviors": {"A": REPLAYING}, "environment_parameters": PARAMETERS}
        return run

    @cached_property
    def _trained(self) -> Run:
        run = self._run(self.folder)
        run.train(force=True)
        return run

    def _trained_copy(self) -> Run:
        run = self._run(self.scratch)
        shutil.copytree(self._trained.path, run.path)
        return run


def _damage(
    data: bytes, load: Callable[[bytes], Any], dump: Callable[[Any], str], random: Random
) -> bytes:
    if random.random() < 0.4:
        return mutate_bytes(data, random)
    return dump(mutate_tree(load(data), random)).encode()


def _load(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), weights_only=True)


def _save(content: Any) -> bytes:
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


def _record(agent: int, done: bool) -> dict[str, Any]:
    camera = {
        "shape": [3, 20, 20],
        "dimension_properties": [1, 2, 2],
        "compression_type": 1,
        "compressed_data": player.png(Image.new("RGB", (20, 20), "teal")),
        "channel_mapping": [0, 1, 2],
    }
    entities = player.floats([1, 2, 3, 4], [2, 2], dimension_properties=[4, 1])
    sensors = [camera, entities, player.floats([0.5, -1], name="vector")]
    return {
        "id": agent,
        "reward": 1,
        "done": done,
        "observations": sensors,
        "action_mask": [0, 0, 1],
    }


def _conversation() -> Iterator[Any]:
    yield player.hello()
    yield UnityMessage(header={"status": 200})
    for step in range(5):
        message = UnityMessage(header={"status": 200})
        output = message.unity_output
        if step == 0:
            output.initialization.brain_parameters.add(brain_name="A?team=0", action_spec=ACTIONS)
        for agent, done in [(1, True), (2, True)] * (step == 3) + [(1, False), (2, False)]:
            output.step.agent_infos["A?team=0"].value.add(**_record(agent, done))
        statistic = struct.pack("<i1sfi", 1, b"x", 0.5, 3)
        output.step.side_channel = player.frame(player.STATISTICS, statistic)
        yield message
