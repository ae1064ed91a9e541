"""Converting old curricula and sampler files to `environment_parameters`."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrain.config.findings import Findings, suggest
from rltrain.config.nodes import Node
from rltrain.config.reader import Reader, Refused
from rltrain.config.yaml_text import read_file
from rltrain.errors import UsageError

_CRITERIA = ("measure", "min_lesson_length", "signal_smoothing")
_CURRICULUM_KEYS = (*_CRITERIA, "thresholds", "parameters")
_SAMPLER_KEYS = {
    "uniform": ("min_value", "max_value", "seed"),
    "gaussian": ("mean", "st_dev", "seed"),
    "multirangeuniform": ("intervals", "seed"),
}


def read_curricula(path: Path, behaviors: Collection[str], findings: Findings) -> dict[str, Node]:
    """Curricula by behaviour: from a folder of `<Brain>.json`, a file of them, or a lone one."""
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.suffix.lower() == ".json"]
        files = [file for file in files if not file.name.startswith(".")]
        if not files:
            raise UsageError(f"{path}: a folder of curricula must hold <Brain>.json files")
        return {file.name.partition(".")[0]: read_file(file, findings) for file in files}
    root = read_file(path, findings)
    if not root.entries.keys() & set(_CURRICULUM_KEYS):
        return root.entries
    name = path.name.partition(".")[0]
    if name not in behaviors:
        if len(behaviors) != 1:
            raise UsageError(
                f"{path}: this curriculum names no behaviour. Move it into a folder as "
                "<Behaviour>.json, and give --curriculum that folder"
            )
        (name,) = behaviors
    findings.warn(root, f"this curriculum names no behaviour, so it watches {name}")
    return {name: root}


def upgrade_curricula(curricula: dict[str, Node], root: Node, reader: Reader) -> None:
    for behavior, body in curricula.items():
        with suppress(Refused):
            _upgrade_curriculum(behavior, body, root, reader)


def _upgrade_curriculum(behavior: str, body: Node, root: Node, reader: Reader) -> None:
    findings = reader.findings
    _warn_of_unknown_keys(body, _CURRICULUM_KEYS, reader)
    if not body.get("parameters"):
        reader.refuse(body, "a curriculum needs parameters")
    findings.note(body, "became environment_parameters; each new lesson resets the environment")
    thresholds = body.get("thresholds") or body.holding([])
    reader.read(thresholds, tuple[float, ...])
    shared = {key: body.at(key) for key in _CRITERIA if body.get(key)}
    criteria = {"behavior": Node(behavior, body.source, body.line, body.path), **shared}

    for name, values in reader.entries(body.at("parameters")).items():
        if len(values.items) != len(thresholds.items) + 1:
            count = len(thresholds.items) + 1
            findings.error(values, f"expected a list of {count} values, one more than thresholds")
            continue
        lessons: list[dict[str, Any]] = [
            {"name": f"Lesson{index}", "value": value} for index, value in enumerate(values.items)
        ]
        for lesson, threshold in zip(lessons, thresholds.items, strict=False):
            lesson["completion_criteria"] = criteria | {
                "threshold": threshold,
                "require_reset": True,
            }
        _add_parameter(root, name, values.holding({"curriculum": lessons}), reader)


def upgrade_samplers(samplers: Node, root: Node, reader: Reader) -> None:
    findings = reader.findings
    for name, sampler in samplers.entries.items():
        if name == "resampling-interval":
            findings.warn(sampler, "dropped, as Unity now draws a value each time it reads one")
            continue
        with suppress(Refused):
            if kind := sampler.get("sampler-type"):
                chosen = reader.choice(kind, [*_SAMPLER_KEYS, "multirange_uniform"]).replace(
                    "_", ""
                )
                _warn_of_unknown_keys(sampler, ["sampler-type", *_SAMPLER_KEYS[chosen]], reader)
                given = {key: node for key in _SAMPLER_KEYS[chosen] if (node := sampler.get(key))}
                sampler = sampler.holding({"sampler_type": chosen, "sampler_parameters": given})
            elif sampler.is_map and "sampler_type" not in sampler.entries:
                reader.refuse(sampler, "sampler-type is missing")
            findings.note(sampler, "moved to environment_parameters")
            _add_parameter(root, name, sampler, reader)


def upgrade_lessons(root: Node, findings: Findings) -> None:
    """Rewrite two early forms of lessons: a name used as the key, and criteria with no behavior."""
    behaviors = list(root.at("behaviors").entries)
    for parameter in root.at("environment_parameters").entries.values():
        for lesson in parameter.at("curriculum").items:
            # ML-Agents' own converter writes `- Lesson0: {...}`.
            if len(lesson.entries) == 1:
                [(name, body)] = lesson.entries.items()
                if "value" in body.entries:
                    findings.note(body, "its key is read as the lesson's name")
                    lesson.value = {"name": body.holding(name)} | body.entries
            criteria = lesson.at("completion_criteria")
            if criteria.is_map and not criteria.get("behavior") and len(behaviors) == 1:
                findings.warn(criteria, f"names no behavior, so it watches {behaviors[0]}")
                criteria.entries["behavior"] = criteria.holding(behaviors[0])


def _warn_of_unknown_keys(block: Node, known: Collection[str], reader: Reader) -> None:
    for key, node in reader.entries(block).items():
        if key not in known:
            reader.findings.warn(node, f"unknown key, dropped; {suggest(key, known)}")


def _add_parameter(root: Node, name: str, parameter: Node, reader: Reader) -> None:
    block = root.entries.setdefault("environment_parameters", root.holding({}))
    other = reader.entries(block).setdefault(name, parameter)
    if other is not parameter:
        reader.findings.error(parameter, f"is also set at {other.place}; keep one of the two")
