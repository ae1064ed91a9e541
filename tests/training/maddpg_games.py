"""Two behaviours under MADDPG, whose agents come and go, and a plain account of who stood where."""

from typing import NamedTuple

import attrs
import numpy as np
import torch

from rltrain.algorithms.build import build_algorithm
from rltrain.algorithms.maddpg import Peers
from rltrain.config.loading import settings_from_plain
from rltrain.specs import Decisions, Endings, ObservationSpec, Steps, identify
from rltrain.training.trainers.maddpg import MADDPGCoordinator, MADDPGTrainer
from tests.support import random_observations, spec_of

AGENTS = {"red": {"red_0": 0, "red_1": 2}, "blue": {"blue_0": 5}}
HOMES, PLACES = {0: "red", 2: "red", 5: "blue"}, {0: 0, 2: 1, 5: 2}  # by id
SPECS = {"red": spec_of(), "blue": spec_of(ObservationSpec("wider", (4,)), continuous=1)}


class Seen(NamedTuple):
    key: bytes  # of the observation
    deciding: bool


class Play:
    """The keywords are hyperparameters of both behaviours. `red` and `blue` hold their own."""

    def __init__(self, red=None, blue=None, specs=SPECS, network=None, seed=0, **hyperparameters):
        hyperparameters = {"batch_size": 16, "buffer_size": 2000} | hyperparameters
        entries = {
            name: {
                "trainer_type": "maddpg",
                "hyperparameters": hyperparameters | (own or {}),
                "network_settings": {"hidden_units": 8} | (network or {}),
            }
            for name, own in (("red", red), ("blue", blue))
        }
        run = settings_from_plain({"behaviors": entries})
        specs = {
            name: attrs.evolve(x, metadata={"agents": AGENTS[name]}) for name, x in specs.items()
        }
        coordinator, self.trainers = MADDPGCoordinator(specs, run), {}
        for name, spec in specs.items():
            algorithm = build_algorithm(name, spec, run.behaviors[name], 1, torch.device("cpu"))
            self.trainers[name] = MADDPGTrainer(name, algorithm, None, name, coordinator)
        self.coordinator, self.joint, self.random = (
            coordinator,
            coordinator.joint,
            np.random.default_rng(seed),
        )
        self.red, self.blue = self.trainers.values()
        self.standing = [{}, {}]  # by copy and id: the key of the decision that stands
        self.teams = {}  # by key: what its row should see, by place

    def wander(self, steps, lockstep=False):
        for _ in range(steps):
            self._step(lockstep)
            self.joint.link()
        return self

    def _step(self, lockstep):
        random, news = self.random, {name: ([], []) for name in AGENTS}
        for copy, standing in enumerate(self.standing):
            if not lockstep and random.random() < 0.03:
                standing.clear()
                for trainer in self.trainers.values():
                    trainer.abandon([copy])
            endings, decisions, cut_off = [], [], {}
            for number, name in HOMES.items():
                spec, agent = self.trainers[name].spec, identify(copy, number)
                if number in standing and not lockstep and random.random() < 0.2:
                    observations, interrupted = (
                        random_observations(spec, random),
                        random.random() < 0.6,
                    )
                    news[name][0].append((agent, observations, interrupted))
                    endings.append(key := observations[0].tobytes())
                    del standing[number]
                    if interrupted:
                        cut_off[number] = key
                if lockstep or random.random() < 0.55:
                    observations = random_observations(spec, random)
                    mask = (random.random(spec.actions.mask_size) < 0.6) | np.isin(
                        np.arange(spec.actions.mask_size), np.cumsum(spec.actions.branches) - 1
                    )
                    news[name][1].append((agent, observations, mask))
                    decisions.append((number, observations[0].tobytes()))
            carrying_on = set(standing)
            standing.update(decisions)
            fresh = {key for _, key in decisions} | set(endings)
            at_the_end = {number: standing[number] for number in carrying_on} | cut_off
            for keys, team in (([key for _, key in decisions], standing), (endings, at_the_end)):
                seen = {PLACES[number]: Seen(key, key in fresh) for number, key in team.items()}
                self.teams |= dict.fromkeys(keys, seen)
        for name, (ending, asking) in news.items():
            spec = self.trainers[name].spec
            if ending or asking:
                batches = self._batch(Endings, spec, ending), self._batch(Decisions, spec, asking)
                self.trainers[name].act(Steps(name, 0, *batches))

    def _batch(self, kind, spec, reports):
        if not reports:
            return kind.empty(spec)
        agents, observations, last = zip(*reports, strict=True)
        sensors = tuple(map(np.array, zip(*observations, strict=True)))
        reward, zeros = self.random.standard_normal(len(agents), np.float32), np.zeros(len(agents))
        return kind(np.array(agents), sensors, reward, zeros.astype(int), zeros, np.array(last))

    def batch(self, place):
        """Arrays for one update of the agent in this place: its transitions, and its company."""
        member = self.joint.members[place]
        trainer, others = self.trainers[member.behavior], self.coordinator.others(member)
        starts = self.joint.draw(place, others, 16, self.random)
        batch = trainer._transitions(starts, np.ones(16, np.float32))
        ends = batch.rows, batch.following
        return batch, Peers(
            *(tuple(self.joint.peer_rows(x, other) for other in others) for x in ends)
        )
