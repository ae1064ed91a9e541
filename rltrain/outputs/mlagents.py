"""The `.pt` files that ML-Agents writes. Its networks are ours under other names.

They hold weights and a step count, but neither settings nor the shapes of observations.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import torch
from torch import Tensor

from rltrain.config.behavior import BehaviorSettings, MemorySettings, VisualEncoder
from rltrain.config.settings import EnvSettings
from rltrain.errors import UsageError
from rltrain.outputs.checkpoint import Checkpoint, read_content
from rltrain.outputs.verifying import Count, verified
from rltrain.specs import ActionSpec, BehaviorSpec

State = Mapping[str, Tensor]

TRAINERS = {"Optimizer:q_network": "sac", "Optimizer:adam": "poca"}  # by a module of their own
SENSOR = r"network_body\.processors\.(\d+)"
RENAMED = {  # within a body
    r"processors\.(\d+)\.(?:conv_layers|sequential)": r"encoder.sensors.\1",
    r"observation_encoder\.x_self_encoder\.seq_layers": "encoder.entities.own",
    r"observation_encoder\.rsa\.fc_q": "encoder.entities.attention.query",
    r"observation_encoder\.rsa\.fc_k": "encoder.entities.attention.key",
    r"observation_encoder\.rsa\.fc_v": "encoder.entities.attention.value",
    r"observation_encoder\.rsa\.fc_out": "encoder.entities.attention.output",
    r"_body_endoder\.layers\.\d+\.hypernet\.5": "hyper.weights",  # sic
    r"_body_endoder\.layers\.\d+\.hypernet": "hyper.goal_layers",
    r"_body_endoder\.(?:seq_)?layers": "layers",
}
# An image's encoder, by the place of its dense layer in ours and the channels of its first layer.
ENCODERS: dict[tuple[int, int], VisualEncoder] = {
    (1, 0): "fully_connected",
    (5, 16): "simple",
    (5, 35): "match3",
    (7, 32): "nature_cnn",
    (14, 16): "resnet",
}


class Sensor(NamedTuple):
    """What the weights tell of a sensor."""

    shape: tuple[int | None, ...]  # None where they do not
    encoder: VisualEncoder | None = None


class MLAgentsCheckpoint:
    def __init__(self, content: Mapping[str, Any], path: Path) -> None:
        actor, self.path = content["Policy"], path
        self.behavior = path.absolute().parent.name  # the file does not say
        self.steps = int(content["global_step"]["_GlobalSteps__global_step"])
        self.trainer_type = next((TRAINERS[key] for key in TRAINERS if key in content), "ppo")
        branches = actor["discrete_act_size_vector"].flatten().long().tolist()
        self.actions = ActionSpec(int(actor["continuous_act_size_vector"]), tuple(branches))

        body = _body(actor)
        self.policy = _under("body.", body) | _normalizers(actor) | _action_layers(actor)
        critic = content["Optimizer:critic"] if self.trainer_type == "ppo" else {}
        self._critic_body = _body(critic)
        self._value_heads = _within("value_heads.value_heads.", critic)
        self.signals = list(dict.fromkeys(key.partition(".")[0] for key in self._value_heads))

        self.goal_size = _inputs(body, "hyper.goal_layers.0")
        self.hidden_units = len(body["hyper.bias" if self.goal_size else "layers.0.bias"])
        self.encoded_size = (  # of all sensors together
            _inputs(body, "layers.0") or len(body["hyper.weights.bias"]) // self.hidden_units
        )
        self.memory_size = 2 * _inputs(body, "lstm.recurrent")
        self.sensors = self._sensors(actor, body)
        self.network_settings = self._network(body)  # those that the weights tell

    def _sensors(self, actor: State, body: State) -> list[Sensor]:
        # A sensor without weights shows only in torch's list of the modules that were saved.
        numbers = _numbers(SENSOR, [*actor, *getattr(actor, "_metadata", ())])
        lists = _numbers(rf"{SENSOR}\.self_ent_encoder", actor)
        sensors = []
        for n in range(len(numbers)):
            image = _within(f"encoder.sensors.{n}.", body)
            mean = self.policy.get(f"preprocess.stages.{n}.mean")
            if n in lists:
                features = _inputs(body, f"encoder.entities.entities.{lists.index(n)}")
                sensors.append(Sensor((None, features)))
            elif image:
                encoder = ENCODERS[_numbers(r"(\d+)", image)[-1], len(image.get("0.bias", ()))]
                sensors.append(Sensor((_inputs(image, "0") or None, None, None), encoder))
            else:
                sensors.append(Sensor((None if mean is None else len(mean),)))
        return sensors

    def to_checkpoint(self, spec: BehaviorSpec, settings: BehaviorSettings) -> Checkpoint:
        """In our terms, with `spec` and `settings` filling in all that the file does not tell."""
        state = _under("policy.", self.policy) | _under("critic.body.", self._critic_body)
        if heads := self._value_heads:
            for part in ("weight", "bias"):
                unknown = torch.zeros_like(heads[f"{self.signals[0]}.{part}"])
                rows = [heads.get(f"{name}.{part}", unknown) for name in settings.reward_signals]
                state[f"critic.head.{part}"] = torch.cat(rows)
        memory = MemorySettings(memory_size=self.memory_size) if self.memory_size else None
        network = attrs.evolve(settings.network_settings, memory=memory, **self.network_settings)
        if not self.goal_size and any(sensor.is_goal for sensor in spec.observations):
            network = attrs.evolve(network, goal_conditioning_type="none")
        return Checkpoint(
            behavior=self.behavior,
            spec=attrs.evolve(spec, actions=self.actions),
            settings=attrs.evolve(settings, network_settings=network),
            env_settings=EnvSettings(),
            state=state,
            progress={"steps": self.steps},
        )

    def _network(self, body: State) -> dict[str, Any]:
        told: dict[str, Any] = {
            "activation": "swish",
            "hidden_units": self.hidden_units,
            "num_layers": len(_numbers(r"layers\.(\d+)", body)) + bool(self.goal_size),
        }
        if any(len(sensor.shape) == 1 for sensor in self.sensors):
            told["normalize"] = bool(_within("preprocess.", self.policy))
        if self.goal_size:
            told["goal_conditioning_type"] = "hyper"
        if encoders := [sensor.encoder for sensor in self.sensors if sensor.encoder]:
            told["vis_encode_type"] = encoders[0]
        return told


def read_any_checkpoint(path: Path) -> Checkpoint | MLAgentsCheckpoint:
    content = read_content(path)
    if "Policy" not in content:
        return Checkpoint.from_content(content, path)
    try:
        verified([content["Policy"], content.get("Optimizer:critic", {})], list[dict[str, Tensor]])
        saved = MLAgentsCheckpoint(content, path)
        verified([saved.steps], list[Count])
        saved.to_checkpoint(BehaviorSpec((), saved.actions), BehaviorSettings())  # as a trial
        return saved
    except Exception as error:  # whatever a missing or misshapen tensor leads to
        raise UsageError(
            f"{path} is damaged, or comes from a release of ML-Agents whose networks differ from "
            f"those of 1.1.0: {error!r}."
        ) from error


def _body(network: State) -> dict[str, Tensor]:
    theirs, ours = _within("network_body.", network), {}
    for key, tensor in theirs.items():
        for pattern, name in RENAMED.items():
            if found := re.match(pattern, key):
                ours[found.expand(name) + key[found.end() :]] = tensor
                break
    for n in _numbers(r"_body_endoder\.layers\.(\d+)\.hypernet", theirs):
        ours["hyper.bias"] = ours.pop(f"layers.{n}.bias")

    for n in _numbers(r"processors\.(\d+)\.dense", theirs):
        # After the last convolution come its activation and the flattening.
        place = max(_numbers(rf"encoder\.sensors\.{n}\.(\d+)", ours), default=-2) + 3
        for key, tensor in _within(f"processors.{n}.dense.", theirs).items():
            ours[f"encoder.sensors.{n}.{place}.{key.removeprefix('0.')}"] = tensor

    # Their embedding takes the agent and the entity side by side; ours is cut in two.
    own_size = len(ours.get("encoder.entities.own.0.bias", ()))
    for k, n in enumerate(_numbers(r"processors\.(\d+)\.self_ent_encoder", theirs)):
        layer = _within(f"processors.{n}.self_ent_encoder.seq_layers.0.", theirs)
        entity = {"weight": layer["weight"][:, own_size:], "bias": layer["bias"]}
        ours |= _under(f"encoder.entities.entities.{k}.", entity)
        if own_size:
            ours[f"encoder.entities.own_parts.{k}.weight"] = layer["weight"][:, :own_size]

    if lstm := _within("lstm.lstm.", theirs):
        ours["lstm.input.weight"] = lstm["weight_ih_l0"]
        ours["lstm.input.bias"] = lstm["bias_ih_l0"] + lstm["bias_hh_l0"]
        ours["lstm.recurrent.weight"] = lstm["weight_hh_l0"]
    return ours


def _normalizers(actor: State) -> dict[str, Tensor]:
    ours: dict[str, Tensor] = {}
    for n in _numbers(rf"{SENSOR}\.normalizer", actor):
        theirs = _within(f"network_body.processors.{n}.normalizer.", actor)
        count, squares = theirs["normalization_steps"], theirs["running_variance"]
        state = {"count": count, "mean": theirs["running_mean"], "variance": squares / count}
        ours |= _under(f"preprocess.stages.{n}.", state)
    return ours


def _action_layers(actor: State) -> dict[str, Tensor]:
    gaussian = _within("action_model._continuous_distribution.", actor)
    ours = _under("mean.", _within("mu.", gaussian))
    ours |= _under("log_std.", _within("log_sigma.", gaussian))  # SAC's is a layer
    if "log_sigma" in gaussian:
        ours["log_std"] = gaussian["log_sigma"][0]
    if branches := _within("action_model._discrete_distribution.branches.", actor):
        for part in ("weight", "bias"):
            layers = [branches[f"{n}.{part}"] for n in _numbers(r"(\d+)", branches)]
            ours[f"logits.{part}"] = torch.cat(layers)
    return ours


def _within(prefix: str, state: State) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): each for key, each in state.items() if key.startswith(prefix)}


def _under(prefix: str, state: State) -> dict[str, Tensor]:
    return {prefix + key: each for key, each in state.items()}


def _numbers(pattern: str, keys: Collection[str]) -> list[int]:
    """The distinct numbers that the pattern's group finds at the start of the keys, in order."""
    return sorted({int(found[1]) for key in keys if (found := re.match(pattern, key))})


def _inputs(state: State, layer: str) -> int:
    """Zero if there is no such layer."""
    return state[f"{layer}.weight"].shape[1] if f"{layer}.weight" in state else 0
