"""Playing an `.onnx` file, ours or ML-Agents', as Unity would. This needs no torch."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rltrain.capture.messages import element_type, make_node, make_port, parse_model
from rltrain.capture.sessions import open_session
from rltrain.errors import UsageError
from rltrain.networks.export.entity_lists import form_in_graph
from rltrain.networks.export.inputs import UNITY_VERSION, model_inputs
from rltrain.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

if TYPE_CHECKING:
    import onnx

    from rltrain.networks.policy import ActingPolicy


def sampling_noise(policy: "ActingPolicy", random: np.random.Generator, count: int) -> Array:
    """The noise with which a policy samples as its exported model does, without exploring.

    It is normal for continuous actions and Gumbel for choices, and drawn anew for each decision.
    """
    noise, actions = np.zeros((count, policy.noise_size), np.float32), policy.spec.actions
    if policy.stochastic:
        size = actions.continuous_size
        noise[:, :size] = random.standard_normal((count, size))
        noise[:, size : size + actions.mask_size] = random.gumbel(size=(count, actions.mask_size))
    return noise


class ExportedPolicy:
    """An `.onnx` model that acts like a `Policy`: it is given its noise, and zeros give its best.

    Without a `spec` to check it against, it has the one that its shapes show.
    """

    stochastic = True  # a model that does not sample ignores its noise

    def __init__(
        self,
        path: Path,
        spec: BehaviorSpec | None = None,
        previous_action_size: int = 0,
        *,
        is_weakened: bool = False,
    ) -> None:
        try:
            model = parse_model(path.read_bytes())
            self._list_form = form_in_graph(model.graph)
            self._session = open_session(model.SerializeToString())
            shapes = {each.name: tuple(each.shape[1:]) for each in self._session.get_inputs()}
            zeros = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
            outputs = self._run(zeros)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise UsageError(f"{path} is not a model that Unity's ML-Agents can run.") from error
        if not np.array_equal(outputs.get("version_number", ()), [UNITY_VERSION]):
            raise UsageError(
                f"{path} lacks version_number {UNITY_VERSION}. Export it again, or use its .pt."
            )
        sensors = [name for n in range(len(shapes)) if (name := f"obs_{n}") in shapes]
        size = int(outputs.get("continuous_action_output_shape", np.zeros(1)).sum())
        branches = outputs.get("discrete_action_output_shape", np.zeros(0)).astype(int).ravel()
        offered = BehaviorSpec(
            tuple(ObservationSpec(name, shapes[name]) for name in sensors),
            ActionSpec(size, tuple(branches[branches > 0].tolist())),
        )
        self.spec = spec or offered
        self.shrink_factors = [1] * len(self.spec.observations)  # the model does that itself
        if str(offered) != str(self.spec):
            raise UsageError(f"{path} has {offered}, where {self.spec} are expected. Check --env.")
        self.state_size = shapes.get("recurrent_in", (0,))[-1]
        self.memory_size = self.state_size - previous_action_size
        self.noise_size = size + offered.actions.mask_size
        self._noise_columns = _make_noise_an_input(model.graph, offered.actions)
        self._uniform_inputs = _make_uniform_draws_inputs(model.graph) if is_weakened else []
        self._session = open_session(model.SerializeToString())

    @property
    def has_previous_action(self) -> bool:
        return self.state_size > self.memory_size

    def decider(self) -> Callable[..., list[Array]]:
        return self._decide

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        return sampling_noise(self, random, len(previous))

    def _decide(
        self, count: int, observations: Sequence[Array], mask: Array, state: Array, noise: Array
    ) -> list[Array]:
        kind, nothing = "", state[:, :0]
        if not noise.any():
            kind, noise = "deterministic_", np.zeros((count, self.noise_size))
        inputs = model_inputs(observations, mask, state, self._list_form)
        for name, columns in self._noise_columns.items():
            inputs[name] = np.ascontiguousarray(noise[:, columns], np.float32)
        for name in self._uniform_inputs:  # the noise's low digits, which decide nothing else
            inputs[name] = (noise[:, :1] * 1024 % 1).astype(np.float32)
        outputs = self._run(inputs)
        continuous, discrete = (
            outputs.get(kind + name, outputs.get(name, nothing))
            for name in ("continuous_actions", "discrete_actions")
        )
        state = outputs.get("recurrent_out", nothing).reshape(state.shape)
        # ML-Agents' SAC leaves its best action unsquashed, and so perhaps out of range.
        return [state, continuous.clip(-1, 1), discrete.astype(np.int64)]

    def _run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        names = [each.name for each in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))


def _make_noise_an_input(graph: "onnx.GraphProto", actions: ActionSpec) -> dict[str, slice]:
    """Replace the nodes that draw actions, and return each new input's columns of the noise.

    The actions keep their distribution: the largest of logits plus Gumbel noise is a sample of
    their softmax. But a seed then repeats them, and gives the same ones as from the `.pt`.
    """
    size, inputs, nodes = actions.continuous_size, dict[str, slice](), []
    ends = list(accumulate(actions.branches, initial=size))
    unfed = {
        "RandomNormalLike": [slice(0, size)] if size else [],
        "Multinomial": list(map(slice, ends, ends[1:])),
    }
    kinds = [node.op_type for node in graph.node]
    if any(kinds.count(kind) != len(columns) for kind, columns in unfed.items()):
        return {}  # it does not sample, or not in the way of ML-Agents
    for node in graph.node:
        if node.op_type not in unfed:
            nodes.append(node)
            continue
        name = f"noise for {node.output[0]}"
        inputs[name] = unfed[node.op_type].pop(0)
        graph.input.append(make_port(name, (["batch", name], np.float32)))
        if node.op_type == "RandomNormalLike":
            nodes.append(make_node("Identity", [name], node.output))
            continue
        dtype = next((x.i for x in node.attribute if x.name == "dtype"), element_type(np.int32))
        nodes += [
            make_node("Add", [node.input[0], name], [f"{name}, added"]),
            make_node("ArgMax", [f"{name}, added"], [f"{name}, largest"], axis=1),
            make_node("Cast", [f"{name}, largest"], node.output, to=dtype),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return inputs


def _make_uniform_draws_inputs(graph: "onnx.GraphProto") -> list[str]:
    """Replace the node with which a weakened model draws [B, 1] numbers, so a seed repeats them."""
    names = []
    for node in (each for each in graph.node if each.op_type == "RandomUniformLike"):
        names.append(f"noise for {node.output[0]}")
        graph.input.append(make_port(names[-1], (["batch", 1], np.float32)))
        node.CopyFrom(make_node("Identity", names[-1:], node.output))
    return names
