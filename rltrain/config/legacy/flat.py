"""Converting the flat configs of ML-Agents 0.16 and before.

Such a file has a section for each brain (the old word for a behaviour), and a section `default`
that supplies the keys which the others leave out.
"""

from collections.abc import Collection, Iterable
from typing import Any

import attrs

from rltrain.config.behavior import CloningSettings
from rltrain.config.findings import Findings, suggest
from rltrain.config.nodes import Node
from rltrain.config.reader import Reader
from rltrain.config.registry import settings_class
from rltrain.config.reward_signals import REWARD_SIGNALS
from rltrain.config.self_play import SelfPlaySettings

_COMMON = ("batch_size", "buffer_size", "learning_rate", "learning_rate_schedule")
_TRAINER_KEYS = {
    "ppo": (*_COMMON, "beta", "epsilon", "lambd", "num_epoch"),
    "sac": (*_COMMON, "buffer_init_steps", "tau", "init_entcoef", "save_replay_buffer"),
}
_UPDATE_RATE = ("steps_per_update", "train_interval", "num_update")
_NETWORK = ("normalize", "hidden_units", "num_layers", "vis_encode_type")
_MEMORY = ("sequence_length", "memory_size")
_UNCHANGED = ("max_steps", "time_horizon", "summary_freq", "threaded")
_EARLY_REWARDS = ("gamma", "use_curiosity", "curiosity_strength", "curiosity_enc_size")
_REQUIRED = ("trainer", "use_recurrent")
_BLOCKS = ("reward_signals", "self_play", "behavioral_cloning", "pretraining", "curriculum")
SECTION_KEYS = {
    *_TRAINER_KEYS["ppo"],
    *_TRAINER_KEYS["sac"],
    *(_UPDATE_RATE + _NETWORK + _MEMORY + _UNCHANGED + _EARLY_REWARDS + _REQUIRED + _BLOCKS),
}

_FILLED_IN = "the old trainer filled it in for itself"
_RETIRED = {
    **dict.fromkeys(("summary_path", "model_path", "graph_scope", "output_path"), _FILLED_IN),
    "init_path": "it named a TensorFlow model, which cannot be loaded",
}
_INCOMPLETE = "it lacks trainer or use_recurrent"
_CLONING_TRAINERS = ("imitation", "online_bc", "offline_bc")
_REWARD_RATE = ("reward_signal_steps_per_update", "reward_signal_num_update")
_ENCODING_SIZES = {"curiosity": 128, "gail": 64, "rnd": 128}


def upgrade_sections(sections: dict[str, Node], root: Node, reader: Reader) -> None:
    """Write each section out in full under `behaviors`, and `default` as `default_settings`."""
    findings = reader.findings
    findings.note(
        root,
        "upgraded from the flat format of ML-Agents 0.16 and before; PPO's beta and epsilon "
        "keep decaying, as they always did there. `rltrain convert-config` shows the result",
    )
    findings.warn(
        root,
        "step counts are carried over unchanged. Up to ML-Agents 0.13 they counted steps of the "
        "whole scene: for a file that old, multiply max_steps, summary_freq and pretraining's "
        "steps by the number of agents",
    )
    sections = _follow_aliases(sections, findings)
    for section in sections.values():
        _drop_unknown_keys(section, SECTION_KEYS, findings)
    default = sections.pop("default", root.holding({}))
    behaviors = {
        name: _Section(section.holding(default.entries | section.entries), reader).convert()
        for name, section in sections.items()
    }

    head = {}
    complete = all(default.get(key) for key in _REQUIRED)
    fallback = _Section(default, reader).convert() if complete or not sections else None
    if fallback and not (obstacle := _why_not_default(fallback, behaviors)):
        head["default_settings"] = fallback
        for behavior in behaviors.values():
            _prevent_inheritance(behavior, fallback)
    elif sections and default.entries:
        findings.warn(
            default,
            "is written into every section, but cannot also serve unlisted behaviours, as "
            + (f"{obstacle}. List each, as in `Name: default`" if fallback else _INCOMPLETE),
        )
    behaviors |= root.at("behaviors").entries
    if behaviors:
        head["behaviors"] = root.holding(behaviors)
    root.value = head | {k: v for k, v in root.entries.items() if k not in head}


def _follow_aliases(sections: dict[str, Node], findings: Findings) -> dict[str, Node]:
    """`B: A` gives B the section of A, and may chain."""
    followed = {}
    for name, node in sections.items():
        chain, section = [name], node
        while (target := section.text or section.value) and isinstance(target, str):
            if target not in sections or target in chain:
                break
            chain.append(target)
            section = sections[target]
        if section.is_map or section.value is None:
            followed[name] = node.holding(section.entries)
        elif target in chain:
            findings.error(node, f"its aliases go round in a circle: {', '.join(chain)}")
        else:
            findings.warn(node, "dropped, as it is neither a section nor the name of one")
    return followed


def _drop_unknown_keys(block: Node, known: Collection[str], findings: Findings) -> None:
    for key in [key for key in block.entries if key not in known]:
        hint = suggest(key, known)
        near = f"; {hint}" if hint.endswith("?") else ""
        reason = _RETIRED.get(key, f"this format has no such key{near}")
        findings.warn(block.entries.pop(key), f"dropped, as {reason}")


def _why_not_default(fallback: Node, behaviors: dict[str, Node]) -> str | None:
    """Why `default` cannot become `default_settings`, which today's format merges deeply."""
    for name, behavior in behaviors.items():
        if behavior.at("trainer_type").value != fallback.at("trainer_type").value:
            return f"{name} has another trainer"
        for signal in fallback.at("reward_signals").entries:
            if signal not in behavior.at("reward_signals").entries:
                return f"{name} would inherit its {signal} reward"
    return None


def _prevent_inheritance(behavior: Node, fallback: Node) -> None:
    """Write out in `behavior` what it must not inherit from the default.

    In a flat file, a section's block replaced the default's block as a whole. Today they merge.
    """
    blocks: list[tuple[Node, Node, str, type | None]] = [
        (behavior.at("network_settings"), fallback.at("network_settings"), "memory", None),
        (behavior, fallback, "self_play", SelfPlaySettings),
        (behavior, fallback, "behavioral_cloning", CloningSettings),
        *(
            (behavior.at("reward_signals"), fallback.at("reward_signals"), name, kind)
            for name, kind in REWARD_SIGNALS.items()
        ),
    ]
    for owner, default_owner, key, kind in blocks:
        if default_owner.get(key) and key not in owner.entries:
            owner.entries[key] = owner.holding(None)
        elif kind and (block := owner.get(key)):
            for field in attrs.fields(kind):
                leaks = default_owner.at(key).get(field.name) and not block.get(field.name)
                if leaks and field.default is not attrs.NOTHING:
                    block.entries[field.name] = block.holding(field.default)


class _Section:
    """One brain's section, merged with `default`. Each key is removed as it is converted."""

    def __init__(self, node: Node, reader: Reader) -> None:
        self.node = node
        self.keys = {key: child for key, child in node.entries.items() if child.value is not None}
        self.reader = reader
        self.findings = reader.findings

    def take(self, *keys: str) -> dict[str, Any]:
        return {key: self.keys.pop(key) for key in keys if key in self.keys}

    def convert(self) -> Node:
        usable = self.trainer()
        trainer = usable or "ppo"  # a placeholder, so that the section's other errors are found
        network = self.take(*_NETWORK)
        hyperparameters = self.take(*_TRAINER_KEYS[trainer])
        if memory := self.memory(hyperparameters, trainer):
            network["memory"] = memory
        signals, reward_rate = self.reward_signals()
        if trainer == "sac":
            hyperparameters |= self.update_rates(reward_rate)
        else:
            hyperparameters |= {"beta_schedule": "linear", "epsilon_schedule": "linear"}
            self.keys |= reward_rate
        behavior = {
            "trainer_type": trainer,
            "hyperparameters": hyperparameters,
            "network_settings": network,
            "reward_signals": signals,
            **self.take(*_UNCHANGED),
            **self.self_play(),
            **self.cloning(),
        }
        self.take("curriculum")  # becomes environment parameters
        if usable:
            for node in self.keys.values():
                self.findings.warn(node, f"dropped where the trainer is {trainer}, which lacks it")
        return self.node.holding(behavior)

    def trainer(self) -> str | None:
        for key in _REQUIRED:
            if key not in self.keys:
                self.findings.error(self.node, f"{key} is missing, here and under default")
        node = self.keys.pop("trainer", None)
        name = self.reader.read_or(node, str, None)
        if node and name in _CLONING_TRAINERS:
            self.findings.error(
                node,
                f"the trainer {name} has no equivalent today. The nearest is ppo on a recorded "
                ".demo file, with behavioral_cloning (strength: 1.0, steps: 0) and a weak gail "
                "signal as its only reward",
            )
        elif node and name is not None and name not in _TRAINER_KEYS:
            self.findings.error(
                node, f"a flat file has no such trainer; {suggest(name, _TRAINER_KEYS)}"
            )
        return name if name in _TRAINER_KEYS else None

    def memory(self, hyperparameters: dict[str, Any], trainer: str) -> Node | None:
        switch, sizes = self.keys.pop("use_recurrent", None), self.take(*_MEMORY)
        if not switch or not self.reader.read_or(switch, bool, False):
            for node in sizes.values():
                self.findings.note(node, "dropped where use_recurrent is false")
            return None
        length = self.reader.read_or(sizes.get("sequence_length"), int, 64)
        usual_batch = settings_class(trainer)().batch_size
        batch = self.reader.read_or(hyperparameters.get("batch_size"), int, usual_batch)
        if length > batch > 0:
            place = hyperparameters.get("batch_size", switch)
            message = f"batch_size is raised to sequence_length, {length}: one sequence, as before"
            self.findings.warn(place, message)
            hyperparameters["batch_size"] = place.holding(length)
        return switch.holding(sizes)

    def update_rates(self, reward_rate: dict[str, Node]) -> dict[str, Any]:
        """SAC once ran `num_update` updates every `train_interval` steps."""
        modern, old = self.keys.pop("steps_per_update", None), self.take(*_UPDATE_RATE)
        interval = self.count(old.get("train_interval"))
        policy = self.rate(modern, interval / self.count(old.get("num_update")), old.values())
        modern, updates = (reward_rate.get(key) for key in _REWARD_RATE)
        rewards = modern or policy
        if updates:
            rewards = self.rate(modern, interval / self.count(updates), [updates])
        return {"steps_per_update": policy, "reward_signal_steps_per_update": rewards}

    def rate(self, modern: Node | None, estimate: float, old: Iterable[Node]) -> Node | float:
        for node in old:
            if modern:
                self.findings.warn(node, "dropped where steps per update are given")
            else:
                message = "became steps per update, as for one agent; multiply by their number"
                self.findings.warn(node, message)
        return modern or estimate

    def count(self, node: Node | None) -> float:
        count = self.reader.read_or(node, float, 1.0)
        if node and count <= 0:
            self.findings.error(node, f"must be above 0, not {count:g}")
        return count if count > 0 else 1.0

    def reward_signals(self) -> tuple[Any, dict[str, Node]]:
        """The signals, and the update rates that SAC kept among them."""
        early, block = self.take(*_EARLY_REWARDS), self.keys.pop("reward_signals", None)
        if block is None:
            return self.early_signals(early), {}
        for node in early.values():
            self.findings.warn(node, "dropped where there are reward_signals, which overrule it")
        if not block.is_map:
            return block, {}
        signals = block.holding(block.entries)
        maps = [key for key, node in signals.entries.items() if node.is_map]
        _drop_unknown_keys(signals, [*REWARD_SIGNALS, *_REWARD_RATE, *maps], self.findings)
        rates = {key: signals.entries.pop(key) for key in _REWARD_RATE if key in signals.entries}
        for name, written in signals.entries.items():
            if name in _ENCODING_SIZES:
                signal = self.block(written, REWARD_SIGNALS[name], "encoding_size")
                size = signal.entries.pop("encoding_size", _ENCODING_SIZES[name])
                signal.entries["network_settings"] = signal.holding({"hidden_units": size})
                signals.entries[name] = signal
            elif name in REWARD_SIGNALS:
                signals.entries[name] = self.block(written, REWARD_SIGNALS[name])
        return signals, rates

    def early_signals(self, keys: dict[str, Node]) -> dict[str, Any]:
        """Up to 0.8 the curiosity bonus was added to the reward, so they share a discount."""
        discount = {"gamma": keys.pop("gamma")} if "gamma" in keys else {}
        signals: dict[str, Any] = {"extrinsic": discount | {"strength": self.node.holding(1.0)}}
        if self.reader.read_or(keys.pop("use_curiosity", None), bool, False):
            size = keys.pop("curiosity_enc_size", _ENCODING_SIZES["curiosity"])
            strength = keys.pop("curiosity_strength", 1.0)
            own = {"strength": strength, "network_settings": {"hidden_units": size}}
            signals["curiosity"] = discount | own
        for node in keys.values():
            self.findings.note(node, "dropped where use_curiosity is false")
        return signals

    def self_play(self) -> dict[str, Node]:
        if not (written := self.keys.pop("self_play", None)):
            return {}
        block = self.block(written, SelfPlaySettings, "play_against_current_self_ratio")
        if ratio := block.entries.pop("play_against_current_self_ratio", None):
            if block.entries.setdefault("play_against_latest_model_ratio", ratio) is ratio:
                self.findings.note(ratio, "is now play_against_latest_model_ratio")
            else:
                self.findings.warn(
                    ratio, "dropped, as play_against_latest_model_ratio overrules it"
                )
        if "team_change" not in block.entries:
            self.findings.warn(
                block,
                "teams now take turns to learn, every 100000 steps, and swap_steps counts the "
                "opponents' steps; before 0.16 one team always learned",
            )
        for key, old_default in ("swap_steps", 20000), ("team_change", 100000):
            block.entries.setdefault(key, block.holding(old_default))
        return {"self_play": block}

    def cloning(self) -> dict[str, Node]:
        modern, old = self.keys.pop("behavioral_cloning", None), self.keys.pop("pretraining", None)
        if old and modern:
            self.findings.warn(old, "dropped, as behavioral_cloning overrules it")
        elif old:
            self.findings.note(old, "is now behavioral_cloning")
        written = modern or old
        return {"behavioral_cloning": self.block(written, CloningSettings)} if written else {}

    def block(self, written: Node, kind: type, *old_keys: str) -> Node:
        """A copy of a nested block, without nulls and the keys that it never had."""
        if not written.is_map and written.value is not None:
            return written  # the reader will say what is wrong with it
        block = written.holding(
            {key: node for key in written.entries if (node := written.get(key))}
        )
        known = [key for key in attrs.fields_dict(kind) if key != "network_settings"]
        _drop_unknown_keys(block, [*known, *old_keys], self.findings)
        return block
