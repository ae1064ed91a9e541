"""Whether saved weights fit the present network and scene, and still mean the same there."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.fields import StructuralValue, structural_settings
from rltrain.config.network import NetworkSettings
from rltrain.config.registry import REGISTRY
from rltrain.networks.transfer.layouts import first_choices, layout_change
from rltrain.specs import BehaviorSpec, reordering

ABSENT = StructuralValue("off", in_shapes=True)


class WeightsInContext(NamedTuple):
    """Weights, with the scene and the settings that give them their meaning."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    state: Mapping[str, Any]


def differences(saved: WeightsInContext, present: WeightsInContext, prefix: str = "") -> list[str]:
    """What keeps the saved weights from serving as the present ones, in words. Empty if they fit.

    Only the shapes of the weights whose names begin with `prefix` are compared.
    """
    shapes_differ = shapes_of(saved.state, prefix) != shapes_of(present.state, prefix)
    found = [
        *_changed_settings(saved.settings, present.settings, shapes_differ),
        *scene_differences(saved.spec, present.spec),
    ]
    if present.settings.hyperparameters.sees_other_behaviors:
        found += _changed_agents(saved.spec, present.spec)
    return found or (["the observations had other shapes"] if shapes_differ else [])


def scene_differences(saved: BehaviorSpec, present: BehaviorSpec) -> list[str]:
    """How the same numbers would stand for other observations or actions. Names may change."""
    if str(saved) != str(present):
        return [f"the agents had {saved} and now have {present}"]
    if saved != present:
        return ["a sensor's compression changed, or whether it is a goal"]
    if rearranged := reordering(saved, present):
        return [rearranged]
    return [*_changed_sensors(saved, present), *_changed_actions(saved, present)]


def shapes_of(state: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The shapes of the tensors whose names begin with `prefix`, leaving out empty tensors."""
    shapes = {key: getattr(tensor, "shape", ["no tensor"]) for key, tensor in state.items()}
    return {key: each for key, each in shapes.items() if key.startswith(prefix) and 0 not in each}


def _changed_settings(
    saved: BehaviorSettings, present: BehaviorSettings, shapes_differ: bool
) -> Iterator[str]:
    before, now = _structure(saved), _structure(present)
    if _algorithm(saved) == _algorithm(present):  # as for dqn and rainbow
        for each in (before, now):
            each["trainer_type"] = each["trainer_type"]._replace(in_shapes=True)
    changed: list[str] = []
    for path in before | now:
        old, new = before.get(path, ABSENT), now.get(path, ABSENT)
        matters = shapes_differ or not (old.in_shapes and new.in_shapes)
        is_told = any(path.startswith(f"{block}.") for block in changed)
        if old.value != new.value and matters and not is_told:
            changed.append(path)
            yield f"{path} was {old.value} and is now {new.value}"


def _structure(settings: BehaviorSettings) -> dict[str, StructuralValue]:
    """The structural settings, with one spelling for each meaning."""
    signals = {
        # The environment's own reward has no network.
        name: attrs.evolve(signal, network_settings=NetworkSettings())
        if name == "extrinsic"
        else attrs.evolve(signal, network_settings=_resolved(signal.network_settings))
        for name, signal in settings.reward_signals.items()
    }
    network = _resolved(settings.network_settings)
    return structural_settings(
        attrs.evolve(settings, network_settings=network, reward_signals=signals)
    )


def _resolved(network: NetworkSettings) -> NetworkSettings:
    critic = network.critic_settings
    if critic.activation == network.activation:
        critic = attrs.evolve(critic, activation=None)
    hidden = tuple(sorted(set(network.critic_only)))
    return attrs.evolve(network, critic_settings=critic, critic_only=hidden)


def _algorithm(settings: BehaviorSettings) -> str:
    name = settings.trainer_type
    return REGISTRY[name].algorithm if name in REGISTRY else name


def _changed_sensors(saved: BehaviorSpec, present: BehaviorSpec) -> Iterator[str]:
    for number, sensor in enumerate(present.observations):
        if change := layout_change(saved, number, present, number):
            yield f"{sensor.name} {change}"


def _changed_actions(saved: BehaviorSpec, present: BehaviorSpec) -> Iterator[str]:
    if not (saved.has_spaces and present.has_spaces):
        return
    ranges = enumerate(zip(saved.action_ranges, present.action_ranges, strict=True))
    if changed := [(place, *pair) for place, pair in ranges if not np.allclose(*pair)]:
        place, before, now = changed[0]
        yield (
            f"continuous action {place} ranged from {before[0]:g} to {before[1]:g} and now ranges "
            f"from {now[0]:g} to {now[1]:g} (env_settings.action_bounds gives an unbounded Box "
            "its range)"
        )
    if (starts := first_choices(saved)) != first_choices(present):
        yield f"the choices were counted from {starts} and are now from {first_choices(present)}"


def _changed_agents(saved: BehaviorSpec, present: BehaviorSpec) -> Iterator[str]:
    """For an algorithm that has a critic for each named agent."""
    before, now = saved.agent_names, present.agent_names
    if any(now.get(name, number) != number for name, number in before.items()):
        yield f"the agents were numbered {before} and are now numbered {now}"
