"""Copying a trained network's weights into one with other inputs, outputs or widths.

The new network computes what the old one did. A new input or hidden unit has zero outgoing weights,
so it has no effect until it is learned. An input that is gone is held at its mean, in the bias.
"""

import math
from collections.abc import Sequence
from functools import singledispatchmethod
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.networks.acer_networks import DuelingCritic
from rltrain.networks.body import Body, Encoder
from rltrain.networks.critics import ActionCritic, ValueCritic
from rltrain.networks.flash_networks import CategoricalCritic
from rltrain.networks.images import shrunk
from rltrain.networks.layers import LSTM, ExpandingBlock
from rltrain.networks.optimizer import Target
from rltrain.networks.policy import Policy
from rltrain.networks.preprocessing import Normalizer
from rltrain.networks.q_policy import QPolicy
from rltrain.networks.team_critic import TeamCritic
from rltrain.networks.transfer.scene_change import NEW, Axis, SceneChange, SensorMatch
from rltrain.networks.user_network import UserNetwork
from rltrain.specs import Array

NEW_ACTION_STD = 0.5  # of a squashed action, before its tanh
UNEVENNESS = 0.1  # of the shares of a copied unit's outgoing weights, so that copies can diverge


class Misfit(Exception):
    """The new network cannot compute what the old one did, for the reason in the message."""


class Outputs(NamedTuple):
    """The rows of an output layer, as [before, actions, after]."""

    actions: Axis
    before: int = 1
    after: int = 1
    like: dict[int, Array] | None = None  # by new action: the old ones whose mean it starts as


class Surgeon:
    """Carries the networks of one algorithm over. `means` are those of the old vector sensors."""

    def __init__(
        self, change: SceneChange, old: Policy, new: Policy, means: Sequence[Array]
    ) -> None:
        self._change, self._random = change, np.random.default_rng(0)
        self._action = change.continuous + change.choices
        self._recalled = Axis.extending(old.memory_size // 2, new.memory_size // 2)
        self._sensors = list(change.sensors)
        self._old, self._new = old, new
        stored = shrunk(means, old.shrink_factors)
        self._means = list(map(_preprocessed, old.preprocess.stages, stored))
        if new.has_previous_action:
            had_it, number = old.has_previous_action, len(change.old.observations)
            self._sensors.append(SensorMatch(number, self._action) if had_it else None)

    @torch.no_grad()
    def carry(self, new: nn.Module, old: nn.Module) -> None:
        """Raises `Misfit` if that cannot be done. Some weights may have changed by then."""
        _require(type(new) is type(old), "it is another kind of network")
        self._carry(new, old)

    @singledispatchmethod
    def _carry(self, new: nn.Module, old: Any) -> None:
        _copy(new, old)

    @_carry.register
    def _target(self, new: Target, old: Any) -> None:  # type: ignore[type-arg]
        self.carry(new.network, old.network)

    @_carry.register
    def _twins(self, new: nn.ModuleList, old: Any) -> None:
        _require(len(old) > 0 or len(new) == 0, "the checkpoint has none")
        for number, each in enumerate(new):
            self.carry(each, old[number % len(old)])

    @_carry.register
    def _policy(self, new: Policy, old: Any) -> None:
        for stage, match in zip(new.preprocess.stages, self._sensors, strict=True):
            if match:
                _carry_statistics(stage, old.preprocess.stages[match.number], match.values)
            elif isinstance(stage, Normalizer):
                _restart(stage)
        features, continuous = self._body(new.body, old.body), self._change.continuous
        seen, was_seen = ({*x.body.encoder.others, *x.body.encoder.lists} for x in (new, old))
        hidden = {match.number for n, match in enumerate(self._sensors) if match and n not in seen}
        _require(hidden.isdisjoint(was_seen), "critic_only hides a sensor that it has relied on")
        factor, offset = self._change.rescaling
        is_same = np.allclose(factor, 1) and np.allclose(offset, 0, atol=1e-6)
        _require(is_same, "its actions have other bounds")
        if isinstance(new, QPolicy):
            _require(torch.equal(new.first_atoms.cpu(), old.first_atoms), "its atoms have moved")
            new.atom_shifts.copy_(old.atom_shifts)
            values = math.prod(new.outputs)
            self._stream(new.advantage, old.advantage, features, self._values(before=values))
            self._stream(new.value, old.value, features, Outputs(Axis.extending(values, values)))
            return
        for name, layer in new.named_children():
            if isinstance(layer, nn.Linear):
                outputs = self._choices() if name == "logits" else Outputs(continuous)
                self._dense(layer, getattr(old, name), features, outputs)
            elif isinstance(layer, nn.ModuleList) and len(layer):  # the others of an ensemble
                _require(len(getattr(old, name)) > 0, "it has more sub-policies")
                self.carry(layer, getattr(old, name))
        log_std, kept = getattr(new, "log_std", None), torch.tensor(continuous.source != NEW)
        if isinstance(log_std, nn.Linear):
            log_std.bias[~kept] = math.log(NEW_ACTION_STD)
        elif log_std is not None:
            log_std[kept] = old.log_std[continuous.source[kept.numpy()]].to(log_std)

    @_carry.register
    def _value_critic(self, new: ValueCritic, old: Any) -> None:
        self._dense(new.head, old.head, self._body(new.body, old.body), _unchanged(old.head))

    @_carry.register
    def _action_critic(self, new: ActionCritic, old: Any) -> None:
        continuous = self._change.continuous
        action = continuous if new.action_size == len(continuous.source) else self._action
        _require((new.late is None) == (old.late is None), "memory moves where it reads the action")
        if new.late is None:
            features = self._body(new.body, old.body, action)
        else:
            features = self._layers(new.late, old.late, self._body(new.body, old.body) + action)
        signals, choices = new.outputs
        outputs = self._values(signals) if choices + old.outputs[1] > 2 else _unchanged(old.head)
        self._dense(new.head, old.head, features, outputs)

    @_carry.register
    def _categorical_critic(self, new: CategoricalCritic, old: Any) -> None:
        features = self._body(new.body, old.body, self._recalled + self._change.continuous)
        (signals, _, atoms), choices = new.outputs, self._choices()
        like = {1 + row: 1 + rows for row, rows in (choices.like or {}).items()}
        parts = Axis.extending(1, 1) + choices.actions  # the shared part comes first
        self._dense(new.head, old.head, features, Outputs(parts, signals, atoms, like))

    @_carry.register
    def _dueling_critic(self, new: DuelingCritic, old: Any) -> None:
        _require(new.body is not None and old.body is not None, "it shares the policy's body")
        features = self._body(new.body, old.body)
        self._dense(new.base, old.base, features, _unchanged(old.base))
        self._dense(new.choices, old.choices, features, self._choices(before=new.outputs[0]))
        if new.advantage is not None and old.advantage is not None:
            self._layers(new.advantage, old.advantage, features + self._change.continuous)

    @_carry.register
    def _team_critic(self, new: TeamCritic, old: Any) -> None:
        encoded, width = self._encoder(new.encoder, old.encoder), _unchanged(old.observer)
        self._dense(new.observer, old.observer, encoded, width)
        self._dense(new.doer, old.doer, encoded + self._action, width)
        _require((new.lstm is None) == (old.lstm is None), "its memory has changed")
        for name in ("attention", "layers", "head"):
            _copy(new.get_submodule(name), old.get_submodule(name))
        if new.lstm is not None:
            _copy(new.lstm, old.lstm)
        new.largest_team.copy_(old.largest_team)

    # Each of these returns the axis of its module's result.

    def _body(self, new: Any, old: Body, *extra: Axis) -> Axis:
        inputs = sum(extra, self._encoder(new.encoder, old.encoder))
        features = self._layers(new.layers, old.layers, inputs)
        if new.hyper is not None or old.hyper is not None:
            features = self._whole(new.hyper, old.hyper, features, getattr(new.hyper, "width", 0))
        if new.lstm is None:
            _require(old.lstm is None, "it has lost its memory")
            return features
        if old.lstm is None:
            _require(new.skips_lstm, "its new memory has no skip_connection")
            return Axis.extending(0, new.lstm.width) + features
        _require(new.skips_lstm == old.skips_lstm, "its memory's skip_connection has changed")
        recalled = self._lstm(new.lstm, old.lstm, features)
        return recalled + features if new.skips_lstm else recalled

    def _encoder(self, new: Encoder, old: Encoder) -> Axis:
        sizes = [old.sizes[number] for number in old.others]
        starts = dict(zip(old.others, accumulate([0, *sizes]), strict=False))
        source = [np.zeros(0, np.int64)]
        for number in new.others:
            match, encoder = self._sensors[number], _encoder_of(number, self._new, new)
            if not (match and match.number in starts):
                source.append(np.full(new.sizes[number], NEW))
                continue
            values, earlier = match.values, _encoder_of(match.number, self._old, old)
            _require(
                _reading(number, self._new) == _reading(match.number, self._old),
                "image_size or shared_encoder has changed",
            )
            if not (isinstance(encoder, nn.Identity) and isinstance(earlier, nn.Identity)):
                values = self._image_encoder(encoder, earlier, values, new.sizes[number])
            source.append(np.where(values.source == NEW, NEW, values.source + starts[match.number]))
        means = [np.zeros(0), *(self._encoded_mean(old, number) for number in old.others)]
        own = Axis(np.concatenate(source), np.concatenate(means))
        if new.entities is not None and old.entities is not None:
            self._entities(new, old, own)
        return own + Axis.extending(old.size - len(own.means), new.size - len(own.source))

    def _encoded_mean(self, old: Encoder, number: int) -> Array:
        if number >= len(self._means):  # the previous action
            return np.zeros(old.sizes[number])
        return _encoder_of(number, self._old, old)(self._means[number][None])[0].numpy(force=True)

    def _image_encoder(self, new: Any, old: Any, values: Axis, size: int) -> Axis:
        if not (isinstance(new, nn.Sequential) and isinstance(old, nn.Sequential)):
            return self._whole(new, old, values, size)
        _require(list(map(type, new)) == list(map(type, old)), "it has another image encoder")
        dense = list(map(type, new)).index(nn.Linear)
        _copy(new[:dense], old[:dense])
        flat = Axis.extending(*(x[dense].get_parameter("weight").shape[1] for x in (old, new)))
        return self._layers(new[dense:], old[dense:], flat)

    def _entities(self, new: Any, old: Any, own: Axis) -> None:
        matches = [self._sensors[number] for number in new.lists]
        kept = [match for match in matches if match and match.number in old.lists]
        _require(len(kept) == len(new.lists) == len(old.lists), "it has other entity lists")
        _require(type(new.entities.own) is type(old.entities.own), "it has other sensors")
        for place, match in enumerate(kept):
            earlier = old.entities.entities[old_place := old.lists.index(match.number)]
            self._dense(new.entities.entities[place], earlier, match.values, _unchanged(earlier))
            if new.entities.own is not None:
                _copy(new.entities.own_parts[place], old.entities.own_parts[old_place])
        if new.entities.own is not None:
            self._layers(new.entities.own, old.entities.own, own)
        _copy(new.entities.attention, old.entities.attention)

    def _layers(self, new: Any, old: Any, axis: Axis) -> Axis:
        if not (isinstance(new, nn.Sequential) and isinstance(old, nn.Sequential)):
            return self._whole(new, old, axis, getattr(new, "size", 0))
        _require(list(map(type, new)) == list(map(type, old)), "it has other layers")
        is_normalized = any(isinstance(each, nn.LayerNorm) for each in new)
        for layer, earlier in zip(new, old, strict=True):
            if isinstance(layer, nn.Linear):
                units = _widened(
                    len(earlier.get_parameter("weight")),
                    layer.out_features,
                    by_copies=is_normalized,
                )
                self._dense(layer, earlier, axis, Outputs(units), is_hidden=True)
                axis = units
            elif isinstance(layer, nn.LayerNorm):
                for weight, values in zip(layer.parameters(), earlier.parameters(), strict=True):
                    weight.copy_(values[axis.source])
            elif isinstance(layer, ExpandingBlock):
                axis = self._layers(layer.layers, earlier.layers, axis)
        return axis

    def _lstm(self, new: LSTM, old: LSTM, inputs: Axis) -> Axis:
        units = _widened(old.width, new.width, by_copies=False)
        gates = Outputs(units, before=4)
        self._dense(new.input, old.input, inputs, gates, is_hidden=True)
        self._dense(new.recurrent, old.recurrent, units, gates, is_hidden=True)
        return units

    def _stream(self, new: Any, old: Any, axis: Axis, outputs: Outputs) -> None:
        depths = [each and (len(each.layers), len(each.spreads)) for each in (new, old)]
        _require(depths[0] == depths[1], "it has other output layers")
        if not new:
            return
        for n, layer in enumerate(new.layers):
            is_hidden = n < len(old.layers) - 1
            rows = outputs
            if is_hidden:
                rows = Outputs(
                    _widened(len(old.layers[n].weight), layer.out_features, by_copies=False)
                )
            self._dense(layer, old.layers[n], axis, rows, is_hidden)
            if len(old.spreads):
                self._dense(new.spreads[n], old.spreads[n], axis, rows, is_hidden)
            axis = rows.actions

    def _whole(self, new: Any, old: Any, inputs: Axis, size: int) -> Axis:
        """For a module whose insides are not known: it carries over only with the same inputs."""
        same = np.array_equal(inputs.source, np.arange(len(inputs.means)))
        _require(same and type(new) is type(old), "its goal layer or own module has other inputs")
        _copy(new, old)
        return Axis.extending(size, size)

    def _dense(
        self, new: Any, old: Any, inputs: Axis, outputs: Outputs, is_hidden: bool = False
    ) -> None:
        """New hidden units keep their random weights. New outputs are zero, or `like` others."""
        actions, before, after, like = outputs
        sizes = [
            (before * len(rows) * after, len(columns))
            for rows, columns in zip(actions, inputs, strict=True)
        ]
        _require(sizes == [new.weight.shape, old.weight.shape], "its layers have other sizes")
        weight, taken = (
            old.weight.numpy(force=True).astype(float),
            np.flatnonzero(inputs.source != NEW),
        )
        columns = np.zeros((len(weight), len(inputs.source)))
        columns[:, taken] = weight[:, inputs.source[taken]] * self._shares(
            len(weight), inputs.source[taken]
        )
        targets = [(new.weight, columns)]
        if new.bias is not None:
            held = weight[:, inputs.dropped] @ inputs.means[inputs.dropped]
            targets.append((new.bias[:, None], (old.bias.numpy(force=True) + held)[:, None]))
        kept = actions.source != NEW
        for target, values in targets:
            earlier = values.reshape(before, len(actions.means), after, values.shape[1])
            rows = (
                target.numpy(force=True).reshape(before, len(kept), after, values.shape[1])
                * is_hidden
            )
            rows[:, kept] = earlier[:, actions.source[kept]]
            for row, others in (like or {}).items():
                rows[:, row] = earlier[:, others].mean(1)
            target.copy_(torch.from_numpy(rows).view(target.shape))

    def _shares(self, rows: int, source: Array) -> Array:  # [rows, len(source)]
        """Copies of one unit share its outgoing weights. A lone unit has all of them."""
        shares = 1 + UNEVENNESS * self._random.uniform(-1, 1, (len(source), rows))
        totals = np.zeros((source.max(initial=0) + 1, rows))
        np.add.at(totals, source, shares)
        return (shares / totals[source]).T

    def _choices(self, before: int = 1) -> Outputs:
        """A new choice starts as the mean of its branch: never the best, and never ruled out."""
        change, like, row = self._change, dict[int, Array](), 0
        starts = [0, *accumulate(change.old.actions.branches)]
        for source, size in zip(change.branches.source, change.new.actions.branches, strict=True):
            if source != NEW:
                earlier = np.arange(starts[source], starts[source + 1])
                like |= dict.fromkeys(range(row + len(earlier), row + size), earlier)
            row += size
        return Outputs(change.choices, before, like=like)

    def _values(self, before: int) -> Outputs:
        """As `_choices`, for values. A new branch starts at the mean value, so it changes none."""
        choices, _, _, like = self._choices()
        choices = Axis.of(
            choices.source if len(choices.source) else [NEW], max(1, len(choices.means))
        )
        everything = dict.fromkeys(
            np.flatnonzero(choices.source == NEW).tolist(), np.arange(len(choices.means))
        )
        return Outputs(choices, before, like=everything | (like or {}))


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise Misfit(reason)


def _encoder_of(sensor: int, policy: Policy, own: Encoder) -> nn.Module:
    """The module that encodes a sensor for one of the algorithm's networks."""
    is_shared = sensor in policy.preprocess.shared
    return policy.preprocess.encoders[sensor] if is_shared else own.sensors[sensor]


def _reading(sensor: int, policy: Policy) -> tuple[int, bool]:
    """The factor by which a sensor is averaged down, and whether its encoder is shared."""
    factors = [*policy.shrink_factors, 1]  # the last for a previous action
    return factors[sensor], sensor in policy.preprocess.shared


def _copy(new: nn.Module, old: nn.Module) -> None:
    shapes = [{key: x.shape for key, x in each.state_dict().items()} for each in (new, old)]
    _require(shapes[0] == shapes[1], "its layers have other sizes")
    _require(_kinds(new) == _kinds(old), "it has other layers")
    new.load_state_dict(old.state_dict())


def _kinds(network: nn.Module) -> list[object]:
    """The class of each layer, and for a user's module its name and keywords."""
    return [x.reference if isinstance(x, UserNetwork) else type(x) for x in network.modules()]


def _unchanged(layer: nn.Linear) -> Outputs:
    return Outputs(Axis.extending(layer.out_features, layer.out_features))


def _widened(old_size: int, size: int, *, by_copies: bool) -> Axis:
    """Under layer norm, new units would change the others' mean. Whole copies of them do not."""
    _require(size >= old_size, "its layers are narrower")
    if not by_copies:
        return Axis.extending(old_size, size)
    _require(size % old_size == 0, "under layer norm, a layer can only grow by a whole factor")
    return Axis.of(np.arange(size) % old_size, old_size)


def _preprocessed(stage: nn.Module, mean: Array) -> Tensor:
    values = torch.tensor(mean, dtype=torch.get_default_dtype())
    return torch.zeros_like(values) if isinstance(stage, Normalizer) else values


def _carry_statistics(new: nn.Module, old: nn.Module, values: Axis) -> None:
    _require(isinstance(new, Normalizer) == isinstance(old, Normalizer), "normalize has changed")
    if isinstance(new, Normalizer) and isinstance(old, Normalizer):
        _require(type(new) is type(old), "sparse_features has changed")
        _restart(new)
        kept = torch.tensor(values.source != NEW)
        for name in new.statistics_by_feature:
            statistic = new.get_buffer(name)
            statistic[kept] = old.get_buffer(name)[values.source[kept.numpy()]].to(statistic)
        new.count.copy_(old.count)
        new.missed[~kept] = int(old.count)


def _restart(normalizer: Normalizer) -> None:
    normalizer.load_state_dict(type(normalizer)(len(normalizer.mean)).state_dict())
