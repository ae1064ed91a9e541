"""Describing a `.demo`, `.pt` or `.onnx` file as plain data, for `rltrain inspect`.

torch and onnx each take a second to import, so only the kind of file that needs one imports it.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from rltrain.config.loading import settings_from_plain, to_plain
from rltrain.environments.unity.demo_reader import read_demo
from rltrain.errors import UsageError
from rltrain.models.label import ModelLabel, read_label, read_onnx
from rltrain.networks.export.cost import cost_of
from rltrain.networks.export.entity_lists import form_in_graph
from rltrain.networks.export.inputs import METADATA_KEY

if TYPE_CHECKING:
    import onnx

Description = dict[str, Any]


def _describe_checkpoint(path: Path) -> Description:
    from rltrain.outputs.mlagents import MLAgentsCheckpoint, read_any_checkpoint

    saved = read_any_checkpoint(path)
    if isinstance(saved, MLAgentsCheckpoint):
        return {
            "written_by": "ML-Agents",
            "behavior_name": saved.behavior,
            "trainer_type": saved.trainer_type,
            "steps": saved.steps,
            "observations": [{"shape": list(sensor.shape)} for sensor in saved.sensors],
            "actions": to_plain(saved.actions),
            "network_settings": saved.network_settings,
            "memory_size": saved.memory_size,
        }
    return {
        "written_by": "rltrain",
        "behavior_name": saved.behavior,
        "trainer_type": saved.settings.trainer_type,
        "steps": saved.progress["steps"],
        "observations": to_plain(saved.spec.observations),
        "actions": to_plain(saved.spec.actions),
        "network_settings": to_plain(saved.settings.network_settings),
        "env": saved.env_settings.env,
        "env_kwargs": to_plain(saved.env_settings.env_kwargs),
        "unity_package": saved.spec.unity_package,
    }


def _describe_model(path: Path) -> Description:
    model = read_onnx(path)
    label = read_label(model, path)
    metadata = _shown_label(label) if label else None
    try:
        opset = max(each.version for each in model.opset_import if not each.domain)
        weights = {each.name for each in model.graph.initializer}
        description = {
            "written_by": f"{model.producer_name} {model.producer_version}".strip(),
            "opset": opset,
            "inputs": {
                each.name: _shape(each) for each in model.graph.input if each.name not in weights
            },
            "outputs": {each.name: _shape(each) for each in model.graph.output},
            "constants": _constant_outputs(model.graph),
            "entity_list_form": form_in_graph(model.graph),
            "metadata": metadata,
        }
        json.dumps(description)  # a name that is not UTF-8 comes as bytes
    except (ValueError, TypeError, LookupError) as error:
        raise UsageError(f"{path} is damaged, or is not an ONNX model.") from error
    return description | cost_of(model)


def _shown_label(label: ModelLabel) -> Description:
    """The label as plain data, without the credentials that version 1 could hold."""
    env = to_plain(settings_from_plain({"env_settings": label.env_settings}).env_settings)
    shown = attrs.evolve(
        label, env_settings={key: env[key] for key in env if key in label.env_settings}
    )
    content: Description = json.loads(shown.to_metadata()[METADATA_KEY])
    return content


def _shape(value: "onnx.ValueInfoProto") -> list[int | str]:
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]


def _constant_outputs(graph: "onnx.GraphProto") -> Description:
    from onnx.numpy_helper import to_array

    stored = {each.name: each for each in graph.initializer if not each.external_data}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    names = [each.name for each in graph.output if each.name in stored]
    return {name: to_array(stored[name]).astype(int).tolist() for name in names}


def _describe_demo(path: Path) -> Description:
    demo = read_demo(path)
    return {
        "behavior_name": demo.brain_name,
        "pairs": len(demo.done),
        "done_records": int(demo.done.sum()),
        "steps": len(demo.steps()),
        "reward_sum": float(demo.reward.sum(dtype=float)),
        "observations": to_plain(demo.spec.observations),
        "actions": to_plain(demo.spec.actions),
    }


DESCRIBERS: dict[str, Callable[[Path], Description]] = {
    ".demo": _describe_demo,
    ".pt": _describe_checkpoint,
    ".onnx": _describe_model,
}


def describe(path: Path) -> Description:
    if describer := DESCRIBERS.get(path.suffix.lower()):
        return describer(path)
    raise UsageError(f"Cannot inspect {path}. Name a file of one of: {', '.join(DESCRIBERS)}.")
