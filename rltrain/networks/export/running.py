"""Playing an `.onnx` file, ours or ML-Agents', as Unity would."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from rltrain.capture.captured import open_session
from rltrain.errors import UsageError
from rltrain.networks.export.entity_lists import form_in_graph
from rltrain.networks.export.model import UNITY_VERSION, model_inputs
from rltrain.specs import Array, BehaviorSpec


class ExportedPolicy:
    """An `.onnx` model that takes its best actions, or samples if it is too old to offer those."""

    noise_size = 0

    def __init__(self, path: Path, spec: BehaviorSpec) -> None:
        import onnx  # takes a second, which playing a .pt need not spend

        self.spec = spec
        try:
            model = path.read_bytes()
            self._session = open_session(model)
            self._list_form = form_in_graph(onnx.load_model_from_string(model).graph)
            shapes = {each.name: tuple(each.shape[1:]) for each in self._session.get_inputs()}
            zeros = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
            outputs = self._run(zeros)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise UsageError(f"{path} is not a model that Unity's ML-Agents can run.") from error
        if not np.array_equal(outputs.get("version_number", ()), [UNITY_VERSION]):
            raise UsageError(
                f"{path} lacks version_number {UNITY_VERSION}. Export it again, or use its .pt."
            )
        self.memory_size = shapes.get("recurrent_in", (0,))[-1]
        sensors = [shapes[name] for n in range(len(shapes)) if (name := f"obs_{n}") in shapes]
        size = int(outputs.get("continuous_action_output_shape", np.zeros(1)).sum())
        branches = outputs.get("discrete_action_output_shape", np.zeros(0)).astype(int).ravel()
        offered = sensors, size, tuple(branches[branches > 0].tolist())
        actions = spec.actions
        if offered != (
            [x.shape for x in spec.observations],
            actions.continuous_size,
            actions.branches,
        ):
            raise UsageError(
                f"{path} has observations {', '.join(str(list(each)) for each in sensors)}, {size} "
                f"continuous actions and branches {list(offered[2])}, but the environment has "
                f"{spec}. Check --env."
            )

    def decider(self) -> Callable[..., list[Array]]:
        return self._decide

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        return previous

    def _decide(
        self, count: int, observations: Sequence[Array], mask: Array, memory: Array, _: Array
    ) -> list[Array]:
        outputs = self._run(model_inputs(observations, mask, memory, self._list_form))
        nothing = memory[:, :0]
        continuous, discrete = (
            outputs.get(f"deterministic_{name}", outputs.get(name, nothing))
            for name in ("continuous_actions", "discrete_actions")
        )
        memory = outputs.get("recurrent_out", nothing).reshape(memory.shape)
        # ML-Agents' SAC leaves its best action unsquashed, and so perhaps out of range.
        return [memory, continuous.clip(-1, 1), discrete.astype(np.int64)]

    def _run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        names = [each.name for each in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))
