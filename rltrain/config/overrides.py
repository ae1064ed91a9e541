"""Overriding a config's values by dotted path, as flags and `--set` do."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

import attrs

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.findings import Findings, suggest
from rltrain.config.nodes import MAX_DEPTH, Node

EVERY_BEHAVIOR = "behaviors.*."  # and `default_settings`; no behaviour can be named `*`

# Under these keys a name may hold dots. A new one runs up to the first word that can follow it.
_AFTER_NAME: dict[str, Collection[str]] = {
    "behaviors": attrs.fields_dict(BehaviorSettings),
    "environment_parameters": ("curriculum", "sampler_type", "sampler_parameters"),
}


def apply_overrides(root: Node, overrides: Mapping[str, Any], findings: Findings) -> Node:
    """Return the tree with the overrides applied in order.

    A value may be a `Node` already. Flags pass nodes, so that an error names the flag.
    """
    for path, value in overrides.items():
        node = Node(None, "override", path=path).holding(value)
        for keys in targets_of(path, root):
            if len(keys) > MAX_DEPTH or not all(keys):
                findings.error(node, "is not a dotted path, such as env_settings.seed")
            else:
                root = _override(root, keys, node, findings)
    return root


def targets_of(path: str, root: Node) -> list[list[str]]:
    """The keys of each setting that a dotted path stands for in this config."""
    if not path.startswith(EVERY_BEHAVIOR):
        return [_split(path, root)]
    owners = [["behaviors", name] for name in root.at("behaviors").entries]
    owners += [["default_settings"]] if root.get("default_settings") else []
    return [owner + path.removeprefix(EVERY_BEHAVIOR).split(".") for owner in owners]


def _split(path: str, root: Node) -> list[str]:
    top, *words = path.split(".")
    if top not in _AFTER_NAME or not words:
        return [top, *words]
    ends = range(1, len(words) + 1)
    known = [end for end in ends if ".".join(words[:end]) in root.at(top).entries]
    followed = [end for end in ends[:-1] if words[end] in _AFTER_NAME[top]]
    # A behaviour's path ends in a setting, even a misspelt one; a parameter's may end in its name.
    last = max(1, len(words) - 1) if top == "behaviors" else len(words)
    end = max(known, default=min(followed, default=last))
    return [top, ".".join(words[:end]), *words[end:]]


def _override(root: Node, keys: list[str], node: Node, findings: Findings) -> Node:
    match keys:
        case ["env_settings", "env" | "env_path"]:
            for name in ("env", "env_path"):
                root.at("env_settings").entries.pop(name, None)
        case ["behaviors", name, _, *_] if _is_misnamed(name, root):
            hint = suggest(name, root.at("behaviors").entries)
            addition = f"to add one, set behaviors.{name}={{}} first"
            findings.error(node, f"the config has no behaviour {name}; {hint} ({addition})")
            return root
    if "reward_signals" in keys[:-1]:
        # Setting one signal must not take away the `extrinsic` that an absent block implies.
        block = keys[: keys.index("reward_signals") + 1]
        inherits = keys[0] == "behaviors" and root.get("default_settings")
        if root.at(*block).value is None and not inherits:
            root = _assign(root, block, node.holding({"extrinsic": {}}), findings)
    return _assign(root, keys, node, findings)


def _is_misnamed(name: str, root: Node) -> bool:
    """Whether a listed behaviour must be meant, and not one that `default_settings` serves."""
    listed = root.at("behaviors").entries
    if not listed or name in listed:
        return False
    is_alike = get_close_matches(name.lower(), [each.lower() for each in listed], cutoff=0.7)
    return bool(is_alike) or not root.get("default_settings")


def _assign(tree: Node, keys: list[str], node: Node, findings: Findings) -> Node:
    """A copy of `tree` with `node` at `keys`. Legacy sections share nodes, so none is changed."""
    if not keys:
        return node
    key, *rest = keys
    if isinstance(tree.value, list):
        if key not in map(str, range(len(tree.items))):
            findings.error(node, f"{key} is no index of that list of {len(tree.items)}")
            return tree
        items = list(tree.items)
        items[int(key)] = _assign(items[int(key)], rest, node, findings)
        return tree.holding(items)
    child = tree.get(key) or node.holding({})
    place = tree if tree.is_map else node
    return place.holding(tree.entries | {key: _assign(child, rest, node, findings)})
