"""The `.pt` files that ML-Agents writes. Its networks are ours under other names.

They hold weights and a step count, but neither settings nor the shapes of observations, nor the
release that wrote them. Every release with PyTorch is read, from 0.20 to 1.1. Beside their names,
the older ones differ in these ways:

- Up to 0.21, PPO sent its continuous actions as they were drawn, not divided by 3.
- Up to 0.23, all vector sensors were joined into one, which came before the images.
- Up to 0.24, the critic was a part of `Policy`.
- In 0.24 and 0.25, attention over entity lists was `hidden_units` wide, not 128.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import torch
from torch import Tensor

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.network import MemorySettings, VisualEncoder
from rltrain.config.settings import EnvSettings
from rltrain.errors import UsageError
from rltrain.outputs.checkpoint import Checkpoint, read_content
from rltrain.outputs.validation import Count, verified
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec

State = Mapping[str, Tensor]

TRAINERS = {  # each is recognised by a module that only it saves
    "Optimizer:q_network": "sac",
    "Optimizer:value_network": "sac",
    "Optimizer:adam": "poca",
}
ATTENTION_WIDTH = 128  # since 0.26, and ours
ACTION_DIVISOR = 3  # of PPO's continuous actions since 0.22, and of ours
SENSOR = r"network_body\.processors\.(\d+)"
JOINING = re.compile(r"network_body\.(vector|visual)_processors")  # the modules of 0.20 to 0.23
FORMER_NAMES = {  # within an actor or a critic, each with its name in 1.1
    r"network_body\.linear_encoder": "network_body._body_endoder",
    r"network_body\.(rsa|x_self_encoder)": r"network_body.observation_encoder.\1",
    r"network_body\.(visual_|observation_encoder\.)processors": "network_body.processors",
    r"distribution\.branches": "action_model._discrete_distribution.branches",
    r"distribution": "action_model._continuous_distribution",
}
# Every tensor of an actor or a critic, under its name in 1.1. Any other belongs to a network that
# we do not have, and leaving it out would give another policy.
KNOWN = re.compile(
    r"""
    version_number | is_continuous_int\w* | \w*size_vector\w*
    | network_body\.processors\.\d+\.normalizer\.(normalization_steps|running_mean|running_variance)
    | network_body\.lstm\.lstm\.(weight|bias)_(ih|hh)_l0
    | action_model\._continuous_distribution\.log_sigma
    | (
        network_body\.processors\.\d+\.(conv_layers\.\d+ | sequential\.\d+(\.layers\.\d+)?)
        | network_body\.processors\.\d+\.(dense(\.0)? | self_ent_encoder\.seq_layers\.0)
        | network_body\.observation_encoder\.(x_self_encoder\.seq_layers\.0 | rsa\.fc_(q|k|v|out))
        | network_body\._body_endoder\.(seq_layers\.\d+ | layers\.\d+(\.hypernet\.\d+)?)
        | action_model\._continuous_distribution\.(mu|log_sigma)
        | action_model\._discrete_distribution\.branches\.\d+
        | value_heads\.value_heads\.\w+
    )\.(weight|bias)
    """,
    re.VERBOSE,
)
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


class SavedSensor(NamedTuple):
    """A sensor's shape and image encoder, as far as the saved weights show them."""

    shape: tuple[int | None, ...]  # None for a size that they do not show
    encoder: VisualEncoder | None = None


class MLAgentsCheckpoint:
    """A checkpoint of ML-Agents, with its weights renamed and its network's sizes worked out."""

    def __init__(self, content: Mapping[str, Any], path: Path) -> None:
        self.path = path
        self.behavior = path.absolute().parent.name  # the file does not say
        step = content["global_step"]["_GlobalSteps__global_step"]
        self.steps = int(step)
        self.trainer_type = next((TRAINERS[key] for key in TRAINERS if key in content), "ppo")
        stored = content["Policy"]
        # A sensor without weights shows only in torch's list of the modules that were saved.
        names = [*stored, *getattr(stored, "_metadata", ())]
        actor = _in_newest_names({k: v for k, v in stored.items() if not k.startswith("critic.")})
        critic = _in_newest_names(_critic(content)) if self.trainer_type == "ppo" else {}
        _refuse_other_networks([*actor, *critic], actor, path)

        body = _body(actor)
        self.actions = _action_spec(actor)
        self.policy = _under("body.", body) | _normalizers(actor) | _action_layers(actor)
        # Of the releases that name it `distribution`, 0.22 alone counts steps in integers.
        if "distribution.log_sigma" in stored and step.is_floating_point():
            self.policy |= _undivided_actions(self.policy)
        self._critic_body = _body(critic)
        self._value_heads = _within("value_heads.value_heads.", critic)
        self.signals = list(dict.fromkeys(key.partition(".")[0] for key in self._value_heads))

        self.goal_size = _inputs(body, "hyper.goal_layers.0")
        self.hidden_units = len(body["hyper.bias" if self.goal_size else "layers.0.bias"])
        self.encoded_size = (  # of all sensors together
            _inputs(body, "layers.0") or len(body["hyper.weights.bias"]) // self.hidden_units
        )
        self.memory_size = 2 * _inputs(body, "lstm.recurrent")
        self.joined_size = 0  # of the one vector into which the oldest releases joined them all
        count = len(_numbers(SENSOR, [*actor, *names])) or 1
        if any(map(JOINING.match, names)):
            images = len(_numbers(r"encoder\.sensors\.(\d+)", body))
            self.joined_size = self.encoded_size - images * self.hidden_units
            count = images
        self.sensors = self._sensors(actor, body, count)
        self.sensors += [SavedSensor((self.joined_size,))] if self.joined_size else []
        self.network_settings = self._network(body)  # those that the weights show

    @property
    def policy_type(self) -> str:
        """The trainer whose policy fits these weights: SAC for its continuous actions, else PPO."""
        return "sac" if "log_std.weight" in self.policy else "ppo"

    @property
    def vector_size(self) -> int:
        """The values of all vector sensors together: what the others leave of the first layer."""
        ranks = [len(sensor.shape) for sensor in self.sensors]
        lists = ATTENTION_WIDTH if 2 in ranks else 0
        return self.encoded_size - ranks.count(3) * self.hidden_units - lists

    def _sensors(self, actor: State, body: State, count: int) -> list[SavedSensor]:
        lists = _numbers(rf"{SENSOR}\.self_ent_encoder", actor)
        sensors = []
        for n in range(count):
            image = _within(f"encoder.sensors.{n}.", body)
            mean = self.policy.get(f"preprocess.stages.{n}.mean")
            if n in lists:
                features = _inputs(body, f"encoder.entities.entities.{lists.index(n)}")
                sensors.append(SavedSensor((None, features)))
            elif image:
                encoder = ENCODERS[_numbers(r"(\d+)", image)[-1], len(image.get("0.bias", ()))]
                sensors.append(SavedSensor((_inputs(image, "0") or None, None, None), encoder))
            else:
                sensors.append(SavedSensor((None if mean is None else len(mean),)))
        return sensors

    def to_checkpoint(self, spec: BehaviorSpec, settings: BehaviorSettings) -> Checkpoint:
        """Convert to an rltrain checkpoint. `spec` and `settings` supply what the file lacks."""
        state = _under("policy.", self.policy) | _under("critic.body.", self._critic_body)
        if self.joined_size:
            state = self._with_vectors_apart(state, spec.observations)
        if heads := self._value_heads:
            for part in ("weight", "bias"):
                unknown = torch.zeros_like(heads[f"{self.signals[0]}.{part}"])
                rows = [heads.get(f"{name}.{part}", unknown) for name in settings.reward_signals]
                state[f"critic.head.{part}"] = torch.cat(rows)
        memory = MemorySettings(memory_size=self.memory_size) if self.memory_size else None
        network = attrs.evolve(settings.network_settings, memory=memory, **self.network_settings)
        if not self.goal_size and any(sensor.is_goal for sensor in spec.observations):
            network = attrs.evolve(network, goal_conditioning_type="none")
        if any(sensor.encoder for sensor in self.sensors):
            network = attrs.evolve(network, image_size=None, shared_encoder=False)
        return Checkpoint(
            behavior=self.behavior,
            spec=attrs.evolve(spec, actions=self.actions),
            settings=attrs.evolve(settings, network_settings=network),
            env_settings=EnvSettings(),
            state=state,
            progress={"steps": self.steps},
        )

    def _with_vectors_apart(
        self, state: State, sensors: Sequence[ObservationSpec]
    ) -> dict[str, Tensor]:
        """Split the joined vector's weights among these sensors, and renumber those of images.

        If these are not the sensors that were joined, the weights stay as they are and will not
        fit.
        """
        vectors = [n for n, sensor in enumerate(sensors) if len(sensor.shape) == 1]
        images = [n for n, sensor in enumerate(sensors) if len(sensor.shape) == 3]
        sizes = [sensors[n].shape[0] for n in vectors]
        if (sum(sizes), len(images)) != (self.joined_size, len(self.sensors) - 1):
            return dict(state)

        result = {}
        for key, tensor in state.items():
            if found := re.fullmatch(r"(.*\.encoder\.sensors\.)(\d+)(\..*)", key):
                result[f"{found[1]}{images[int(found[2])]}{found[3]}"] = tensor
            elif found := re.fullmatch(r"(policy\.preprocess\.stages\.)\d+(\.\w+)", key):
                parts = tensor.split(sizes, dim=-1) if tensor.dim() else [tensor] * len(sizes)
                for n, part in zip(vectors, parts, strict=True):
                    result[f"{found[1]}{n}{found[2]}"] = part
            elif key.endswith("body.layers.0.weight"):  # whose columns go into the sensors' order
                parts = tensor.split(sizes + [self.hidden_units] * len(images), dim=1)
                columns = dict(zip(vectors + images, parts, strict=True))
                result[key] = torch.cat([columns[n] for n in sorted(columns)], dim=1)
            else:
                result[key] = tensor
        return result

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
        saved.to_checkpoint(
            BehaviorSpec((), saved.actions), BehaviorSettings()
        )  # to see that it can
        return saved
    except UsageError:
        raise
    except Exception as error:  # whatever a missing or misshapen tensor leads to
        raise UsageError(
            f"{path} is damaged, or comes from a release of ML-Agents whose networks differ from "
            f"those of 0.20 to 1.1: {error!r}."
        ) from error


def _critic(content: Mapping[str, Any]) -> State:
    """PPO's critic, wherever the release kept it. It may share the actor's body."""
    policy = content["Policy"]
    shared = policy if _within("value_heads.", policy) else {}
    return content.get("Optimizer:critic") or _within("critic.", policy) or shared


def _in_newest_names(network: State) -> dict[str, Tensor]:
    """The tensors under the names that 1.1 gives them. A joined vector is the last sensor."""
    images = len(_numbers(r"network_body\.visual_processors\.(\d+)", network))
    joined = {r"network_body\.vector_processors\.0": f"network_body.processors.{images}"}
    renamed = {}
    for key, tensor in network.items():
        for pattern, name in (FORMER_NAMES | joined).items():
            key = re.sub(rf"^{pattern}(?=\.)", name, key)
        renamed[key] = tensor
    return renamed


def _refuse_other_networks(names: Sequence[str], actor: State, path: Path) -> None:
    if unknown := [name for name in names if not KNOWN.fullmatch(name)]:
        raise UsageError(
            f"{path} holds weights that no release of ML-Agents from 0.20 to 1.1 has, such as "
            f"{unknown[0]!r}. It may come from a changed copy of ML-Agents or from a plug-in, "
            "whose networks rltrain cannot rebuild. Go on with the trainer that wrote it."
        )
    width = _inputs(actor, "network_body.observation_encoder.rsa.fc_q")
    if width not in (0, ATTENTION_WIDTH):
        raise UsageError(
            f"{path} has attention of width {width} for its entity lists, as ML-Agents 0.24 and "
            f"0.25 built it from hidden_units. Later releases and rltrain use {ATTENTION_WIDTH}, "
            "so these weights fit neither. Train anew, or go on with the release that wrote it."
        )


def _action_spec(actor: State) -> ActionSpec:
    """Read the actions from the output layers, as files up to 0.25 omit the branches' sizes."""
    means = actor.get("action_model._continuous_distribution.mu.bias", ())
    layers = _within("action_model._discrete_distribution.branches.", actor)
    branches = tuple(len(layers[f"{n}.bias"]) for n in _numbers(r"(\d+)", layers))
    if not (len(means) or branches):
        raise ValueError("it has no layer for actions")
    return ActionSpec(len(means), branches)


def _undivided_actions(policy: State) -> dict[str, Tensor]:
    """The weights whose actions, after our division, are those that `policy` gave without one."""
    return {
        "mean.weight": policy["mean.weight"] * ACTION_DIVISOR,
        "mean.bias": policy["mean.bias"] * ACTION_DIVISOR,
        "log_std": policy["log_std"] + math.log(ACTION_DIVISOR),
    }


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
        state["missed"] = torch.zeros(len(squares), dtype=torch.int64)
        state["remainders"] = torch.zeros(2, len(squares))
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
    """The number of inputs of a layer, or zero if there is no such layer."""
    return state[f"{layer}.weight"].shape[1] if f"{layer}.weight" in state else 0
