"""Playing an `.onnx` file, ours or ML-Agents', as Unity would. This needs no torch."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cattrs
import numpy as np

from rltrain import formats
from rltrain.capture.sessions import open_session
from rltrain.errors import UsageError
from rltrain.networks.export.entity_lists import form_in_graph
from rltrain.networks.export.inputs import METADATA_KEY, UNITY_VERSION, model_inputs
from rltrain.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec


class ExportedPolicy:
    """An `.onnx` model that takes its best actions, or samples if it is too old to offer those.

    Without a `spec` to check it against, it has the one that it was saved with or its shapes show.
    """

    noise_size = 0
    samples = False  # whether later deciders take the sampled actions

    def __init__(self, path: Path, spec: BehaviorSpec | None = None) -> None:
        import onnx  # takes a second, which playing a .pt need not spend

        try:
            model = path.read_bytes()
            self._session = open_session(model)
            self._list_form = form_in_graph(onnx.load_model_from_string(model).graph)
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
        self.behavior, saved, previous_size = self._read_label(path)
        self.spec = spec or saved or offered
        if str(offered) != str(self.spec):
            raise UsageError(
                f"{path} has {offered}, but the environment has {self.spec}. Check --env."
            )
        self.state_size = shapes.get("recurrent_in", (0,))[-1]
        self.memory_size = self.state_size - previous_size

    def _read_label(self, path: Path) -> tuple[str | None, BehaviorSpec | None, int]:
        """The behaviour's name, its spec, and the size of the previous action in its state."""
        if not (text := self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)):
            return None, None, 0
        try:
            label = formats.MODEL_LABEL.upgraded(json.loads(text), path)
            spec = cattrs.structure(label["spec"], BehaviorSpec)
            return str(label["behavior"]), spec, int(label.get("previous_action_size", 0))
        except (KeyError, TypeError, ValueError, cattrs.BaseValidationError) as error:
            raise UsageError(f"The metadata of {path} is damaged. Export it again.") from error

    @property
    def has_previous_action(self) -> bool:
        return self.state_size > self.memory_size

    def decider(self) -> Callable[..., list[Array]]:
        return partial(self._decide, "" if self.samples else "deterministic_")

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        return previous

    def _decide(
        self,
        kind: str,
        count: int,
        observations: Sequence[Array],
        mask: Array,
        state: Array,
        _: Array,
    ) -> list[Array]:
        outputs = self._run(model_inputs(observations, mask, state, self._list_form))
        nothing = state[:, :0]
        continuous, discrete = (
            outputs.get(kind + name, outputs.get(name, nothing))
            for name in ("continuous_actions", "discrete_actions")
        )
        # ML-Agents' SAC leaves its best action unsquashed, and so perhaps out of range.
        continuous, discrete = continuous.clip(-1, 1), discrete.astype(np.int64)
        state = outputs.get("recurrent_out", nothing).reshape(state.shape)
        if self.has_previous_action:  # the model has remembered its sampled action
            chosen = [
                np.arange(n) == discrete[:, [b]] for b, n in enumerate(self.spec.actions.branches)
            ]
            state[:, self.memory_size :] = np.hstack([continuous, *chosen])
        return [state, continuous, discrete]

    def _run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        names = [each.name for each in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))
