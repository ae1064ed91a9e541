"""Reading a run's settings: the parts of ML-Agents' format that need rules of their own."""

from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import attrs

from rltrain.config import behavior, network, parameters, settings
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.findings import Findings, suggest
from rltrain.config.hyperparameters import Hyperparameters, Schedule
from rltrain.config.nodes import Node
from rltrain.config.parameters import SAMPLERS, ConstantSampler, Lesson, ParameterSettings, Sampler
from rltrain.config.reader import Reader, Refused
from rltrain.config.references import Reference
from rltrain.config.registry import DEFAULT_TRAINER, REGISTRY, settings_class
from rltrain.config.reward_signals import REWARD_SIGNALS, RewardSignalSettings
from rltrain.config.self_play import SelfPlaySettings
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.errors import UsageError

# ML-Agents passes over unknown keys in these blocks, so working files hold some. It has no --set.
_LENIENT = (
    network.NetworkSettings,
    network.MemorySettings,
    SelfPlaySettings,
    behavior.CloningSettings,
    parameters.CompletionCriteria,
    settings.TorchSettings,
)

# The blocks that a hint can name, when a key is written in the wrong one.
_BLOCKS: dict[str, type] = {
    "the top level": RunSettings,
    "a behaviour, beside trainer_type": BehaviorSettings,
    "network_settings": network.NetworkSettings,
    "network_settings.memory": network.MemorySettings,
    "reward_signals.extrinsic": RewardSignalSettings,
    "env_settings": EnvSettings,
    "engine_settings": settings.EngineSettings,
    "checkpoint_settings": settings.CheckpointSettings,
    "torch_settings": settings.TorchSettings,
}


class SettingsReader(Reader):
    """A `Reader` that knows `default_settings`, trainer types, reward signals and samplers."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self.default_node: Node | None = None
        self.hook(lambda kind: kind is RunSettings, self._run)
        self.hook(lambda kind: kind is EnvSettings, self._environment)
        self.hook(lambda kind: kind is BehaviorSettings, self._behavior)
        self.hook(lambda kind: kind == Mapping[str, RewardSignalSettings], self._signals)
        self.hook(lambda kind: kind == Schedule, self._schedule)
        self.hook(lambda kind: kind == behavior.MaxSteps, self._max_steps)
        self.hook(lambda kind: kind == network.Widths, self._widths)
        self.hook(lambda kind: kind is ParameterSettings, self._parameter)
        self.hook(lambda kind: kind is Lesson, self._lesson)
        self.hook(lambda kind: kind == Sampler, self._sampler)
        self.hook(lambda kind: kind is Reference, self._reference)

    def unknown_key(self, node: Node, key: str, kind: type) -> None:
        blocks = [name for name, block in _BLOCKS.items() if key in attrs.fields_dict(block)]
        trainers = [n for n, row in REGISTRY.items() if key in attrs.fields_dict(row.settings)]
        if key == "use_recurrent":
            hint = "memory is turned on by network_settings.memory"
        elif trainers and issubclass(kind, Hyperparameters):
            hint = f"delete it or change trainer_type, since it is only for {', '.join(trainers)}"
        elif trainers:
            hint = "it belongs in hyperparameters"
        elif blocks:
            hint = f"it belongs in {blocks[0]}"
        else:
            hint = suggest(key, attrs.fields_dict(kind))
        if kind in _LENIENT and node.source != "--set":
            self.findings.warn(node, f"unknown key, ignored; {hint}")
        else:
            self.findings.error(node, f"unknown key; {hint}")

    def _ignore(self, block: Node, key: str, reason: str) -> None:
        """Leave a key out of the settings, so that no file written from them warns again."""
        if block.get(key):
            self.findings.warn(block.entries.pop(key), f"is ignored: {reason}")

    def _run(self, node: Node, kind: Any) -> RunSettings:
        self.default_node = node.get("default_settings")
        defaults = self.read_or(self.default_node, BehaviorSettings, None)
        behaviors: dict[str, BehaviorSettings] = {}
        with suppress(Refused):
            for name, child in self.entries(node.get("behaviors") or node.holding({})).items():
                with suppress(Refused):
                    behaviors[name] = self.read(child, BehaviorSettings, defaults)
        values = {}
        with suppress(Refused):
            block = node.get("environment_parameters") or node.holding({})
            for name, child in self.entries(block).items():
                with suppress(Refused):
                    values[name] = self._parameter(child, ParameterSettings, name)
        return self.block(
            node,
            kind,
            default_settings=defaults,
            behaviors=behaviors,
            environment_parameters=values,
        )

    def _environment(self, node: Node, kind: Any) -> EnvSettings:
        entries = self.entries(node)
        if node.get("env") and node.get("env_path"):
            self.findings.error(entries["env_path"], "is another name for env; give only one")
        for argument in node.at("env_args").items:
            if type(argument.value) is int:  # a command line holds only text
                argument.value = argument.text or str(argument.value)
        self.conceal(node.at("env_args"))
        env = self.read_or(node.get("env") or node.get("env_path"), str, None)
        env_path = {key: entries.pop(key) for key in ["env_path"] if key in entries}
        result = self.block(node, kind, env=env)
        node.value = env_path | entries  # the tidy tree keeps the name that ML-Agents knows
        return result

    def _behavior(self, node: Node, kind: Any) -> BehaviorSettings:
        entries, defaults = self.entries(node), node.inherited
        trainer = defaults.trainer_type if defaults else DEFAULT_TRAINER
        try:
            if written := node.get("trainer_type"):
                trainer = self._trainer(written)
            elif node.get("hyperparameters") and not defaults:  # ML-Agents insists on it
                node.value = {"trainer_type": node.holding(trainer)} | entries
            block = node.get("hyperparameters") or node.holding({})
            if written and written.source != block.source:
                self._ignore_other_trainers_keys(block, trainer)
            inherited = defaults and self._inherited_hyperparameters(defaults, trainer)
            hyperparameters = self.read(block, settings_class(trainer), inherited)
        except Refused:
            hyperparameters = settings_class(trainer)()
        return self.block(node, kind, trainer_type=trainer, hyperparameters=hyperparameters)

    def _ignore_other_trainers_keys(self, block: Node, trainer: str) -> None:
        """Ignore other trainers' hyperparameters, so that `trainer_type` can be overridden."""
        own = attrs.fields_dict(settings_class(trainer))
        is_for_rollouts = block.at("buffer_size").source == block.source and block.get("num_epoch")
        if "buffer_init_steps" in own and is_for_rollouts:
            reason = f"it is the size of a rollout, and would be all of {trainer}'s replay"
            self._ignore(block, "buffer_size", reason)
        for key in [key for key in block.entries if key not in own]:
            if any(key in attrs.fields_dict(row.settings) for row in REGISTRY.values()):
                self._ignore(block, key, f"{trainer} has no such setting")

    def _trainer(self, node: Node) -> str:
        name: str = self.read(node, str)
        try:
            settings_class(name)
        except UsageError as error:
            self.refuse(node, str(error))
        return name

    def _inherited_hyperparameters(self, defaults: BehaviorSettings, trainer: str) -> Any:
        """The hyperparameters that a behaviour of this trainer takes from `default_settings`.

        A built-in default of one trainer never replaces that of another.
        """
        assert self.default_node is not None
        written = self.default_node.at("hyperparameters").entries
        own = attrs.fields_dict(settings_class(trainer))
        values = {
            name: getattr(defaults.hyperparameters, name)
            for name, field in attrs.fields_dict(type(defaults.hyperparameters)).items()
            if name in own and (name in written or field.default == own[name].default)
        }
        return SimpleNamespace(**values)

    def _signals(self, node: Node, _: Any) -> dict[str, RewardSignalSettings]:
        entries, inherited = self.entries(node), node.inherited or {}

        def read_signal(name: str, child: Node) -> tuple[str, RewardSignalSettings]:
            if name not in REWARD_SIGNALS:
                self.refuse(child, f"unknown reward signal; {suggest(name, REWARD_SIGNALS)}")
            network = child.at("network_settings")
            self._ignore(network, "memory", "a reward signal has no memory")
            self._ignore(network, "image_size", "it is set for the whole behaviour")
            if network.at("shared_encoder").value:  # saved settings write it out as false
                self._ignore(network, "shared_encoder", "a reward signal has its own encoder")
            return name, self.read(child, REWARD_SIGNALS[name], inherited.get(name))

        return inherited | dict(self.each(read_signal, entries.items()))

    def _max_steps(self, node: Node, _: Any) -> Any:
        if not (isinstance(node.value, str) and node.value[:1].isalpha()):
            return self.read(node, int)
        return "auto" if node.value.lower() == "auto" else self.expected(node, "a number, or auto")

    def _widths(self, node: Node, _: Any) -> Any:
        return self.read(node, tuple[int, ...] if isinstance(node.value, list) else int)

    def _reference(self, node: Node, _: Any) -> Reference:
        if len(node.entries) == 1:
            [(name, arguments)] = node.entries.items()
            keywords = self.read(arguments, Mapping[str, Any])
        elif isinstance(node.value, str):
            name, keywords = node.value, {}
        else:
            self.expected(node, "module.name, or that with its arguments indented below it")
        if not all(part.isidentifier() for part in name.split(".")):
            self.refuse(node, f"{name!r} is no dotted name, such as my_module.MyClass")
        return Reference(name, keywords, node.place)

    def _schedule(self, node: Node, _: Any) -> Any:
        if isinstance(node.value, list):
            return self.read(node, tuple[tuple[int, float], ...])
        return self.choice(node, ("linear", "constant"))

    def _parameter(self, node: Node, kind: Any, name: str = "") -> ParameterSettings:
        if node.is_map and not {"sampler_type", "sampler_parameters"} & node.entries.keys():
            for last in node.at("curriculum").items[-1:]:
                self._ignore(last, "completion_criteria", "the last lesson never ends")
            return self.block(node, kind)
        return ParameterSettings(curriculum=(Lesson(name=name, value=self.read(node, Sampler)),))

    def _lesson(self, node: Node, kind: Any) -> Lesson:
        if (name := node.at("name")).text == "None":  # a fair name for a first lesson
            name.value = name.text
        return self.block(node, kind)

    def _sampler(self, node: Node, _: Any) -> Sampler:
        if not node.is_map:
            return ConstantSampler(value=self.read(node, float))
        keys = ("sampler_type", "sampler_parameters")
        for key in [key for key in node.entries if key not in keys]:
            self.findings.warn(node.entries.pop(key), f"unknown key, ignored; {suggest(key, keys)}")
        if missing := [key for key in keys if key not in node.entries]:
            self.refuse(node, f"a sampler needs {' and '.join(missing)}")
        kind = SAMPLERS[self.choice(node.at("sampler_type"), SAMPLERS)]
        sampler = self.read(node.at("sampler_parameters"), kind)
        if isinstance(sampler, parameters.UniformSampler) and sampler.min_value > sampler.max_value:
            low, high = (node.at("sampler_parameters", key) for key in ("min_value", "max_value"))
            if not self.findings.blames(low, high):
                self.refuse(low, f"{sampler.min_value} is above max_value, {sampler.max_value}")
        return sampler
