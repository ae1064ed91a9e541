"""Recognise what is old in a config, and rewrite it. Today's files pass through unchanged."""

from pathlib import Path

import attrs

from rltrain.config.legacy import flat
from rltrain.config.legacy.parameters import (
    read_curricula,
    upgrade_curricula,
    upgrade_lessons,
    upgrade_samplers,
)
from rltrain.config.nodes import Node
from rltrain.config.reader import Reader
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import read_file

_TOP_LEVEL = {*attrs.fields_dict(RunSettings), "curriculum", "parameter_randomization"}
_NESTED_ONLY = {"trainer_type", "hyperparameters", "network_settings"}
_SPELLED_OUT = {"host", "base_port", "timeout_wait", "restarts_rate_limit_period_s"}


def upgrade(
    root: Node, curriculum: str | Path | None, sampler: str | Path | None, reader: Reader
) -> None:
    """Rewrite `root` in place, taking in an old curriculum and sampler file if there are any."""
    findings = reader.findings
    sections = _take_flat_sections(root)
    curricula = {
        name: body for name, section in sections.items() if (body := section.get("curriculum"))
    }
    if sections:
        flat.upgrade_sections(sections, root, reader)
    _retire_keys(root, reader)

    if block := _take_old_block(root, "curriculum", reader):
        curricula |= block.entries
    if curriculum is not None:
        curricula |= read_curricula(Path(curriculum), root.at("behaviors").entries, findings)
    upgrade_curricula(curricula, root, reader)
    if block := _take_old_block(root, "parameter_randomization", reader):
        upgrade_samplers(block, root, reader)
    if sampler is not None:
        upgrade_samplers(read_file(sampler, findings), root, reader)
    upgrade_lessons(root, findings)


def _take_flat_sections(root: Node) -> dict[str, Node]:
    """Remove and return the flat sections: the top level's, or those under `behaviors`."""
    if root.get("behaviors") or root.get("default_settings"):
        holder, reserved, flat_keys = root.at("behaviors"), set(), {"trainer", "use_recurrent"}
    else:
        holder, reserved, flat_keys = root, _TOP_LEVEL, flat.SECTION_KEYS
    candidates = {
        name: section
        for name, section in holder.entries.items()
        if name not in reserved and not _NESTED_ONLY & section.entries.keys()
    }
    if not any(flat_keys & section.entries.keys() for section in candidates.values()):
        return {}
    return {name: holder.entries.pop(name) for name in candidates}


def _take_old_block(root: Node, key: str, reader: Reader) -> Node | None:
    block = root.entries.pop(key, None)
    if block is None or block.value is None:
        return None
    if not block.is_map:
        reader.findings.error(block, "expected indented `key: value` lines")
    return block


def _retire_keys(root: Node, reader: Reader) -> None:
    """Drop or rename the keys that only earlier versions of the nested format had."""
    findings = reader.findings
    for key, instead in ("load_model", "use resume"), ("train_model", "training is the default"):
        if node := root.at("checkpoint_settings").entries.pop(key, None):
            tell = findings.warn if reader.read_or(node, bool | None, False) else findings.note
            tell(node, f"dropped, as it has no effect; {instead}")

    # A config that an early release saved spells out every default, and has no editor_port.
    env = root.at("env_settings")
    is_early = env.entries.keys() >= _SPELLED_OUT and "editor_port" not in env.entries
    if is_early and env.at("float_image_order").value == "hwc":
        findings.note(
            env.entries.pop("float_image_order"), "dropped, so that it follows the Unity package"
        )

    defaults = root.at("default_settings")
    for behavior in [defaults, *root.at("behaviors").entries.values()]:
        for key in ("framework", "output_path"):
            if node := behavior.entries.pop(key, None):
                findings.warn(node, "dropped, as it has no effect")
        for name, signal in behavior.at("reward_signals").entries.items():
            size = signal.entries.pop("encoding_size", None)
            if size is None or size.value is None:
                continue
            inherits = behavior is not defaults and name in defaults.at("reward_signals").entries
            if inherits or signal.get("network_settings"):
                findings.warn(size, "dropped, as the signal's network_settings overrule it")
            else:
                findings.warn(size, "is now network_settings.hidden_units, and is read as that")
                signal.entries["network_settings"] = size.holding({"hidden_units": size})
