"""A scene for the checks, with a switch for each mistake.

A cart turns and drives in a square orchard, to pick the fruit. It must be near the fruit and choose
to pick. It observes its place as a Vector3, its heading, and the way to the fruit as a Vector3.
"""

import numpy as np

from rltrain.environments.interface import Environment, News
from rltrain.specs import (
    ActionSpec,
    BehaviorSpec,
    Decisions,
    Endings,
    ObservationSpec,
    Statistic,
    Steps,
)

# Each of the two rays gives: the fruit, the fence, a miss, and the distance.
SENSORS = ObservationSpec("VectorSensor", (8,)), ObservationSpec("RayPerceptionSensor", (8,))
HALF, REACH = 3.0, 1.0


class Orchard(Environment):
    def __init__(self, *switches, agents=40, limit=40, step_reward=-0.005, fall=-1.0, seed=0):
        self.switches, self.count, self.limit = switches, agents, limit
        self.step_reward, self.fall, self.random = step_reward, fall, np.random.default_rng(seed)
        self.spec = BehaviorSpec(SENSORS, ActionSpec(2 + ("spare" in switches), (2,)))
        self.specs = {"Cart": self.spec}

    def reset(self):
        self.place, self.fruit, self.heading = np.zeros((3, self.count), complex)
        self.age = np.zeros(self.count, int)
        everyone = np.arange(self.count)
        self.begin(everyone)
        decisions = Decisions.of(self.spec, everyone, self.observe(), np.zeros(self.count))
        self.news = News([Steps("Cart", 0, Endings.empty(self.spec), decisions)])

    def begin(self, agents):
        turns = np.exp(2j * np.pi * self.random.random((3, len(agents))))
        self.place[agents], self.heading[agents] = turns[0] / 2, turns[1]
        self.fruit[agents], self.age[agents] = 2.2 * turns[2], 0

    def observe(self):
        area, post = divmod(np.arange(self.count), 2 if "in pairs" in self.switches else 1)
        place = self.place + 20 * post + (100 * area if "far apart" in self.switches else 0)
        way, flat = self.fruit - self.place, np.zeros(self.count)
        ahead = (abs(np.angle(way / self.heading)) < 0.4) & ("short ray" not in self.switches)
        behind = (abs(self.place) > 2) & ("short ray" not in self.switches)
        ray = [ahead & ("untagged" not in self.switches), flat, ~ahead]
        ray += [np.where(ahead, abs(way) / 9, 1), flat, behind, ~behind, np.where(behind, 0.2, 1)]
        way = 0 * way if "unset" in self.switches else way
        heading = self.heading.real, self.heading.imag
        vector = [place.real, flat, place.imag, *heading, way.real, flat, way.imag]
        return [np.stack(vector, 1), np.stack(ray, 1)]

    def poll(self):
        if "in pairs" not in self.switches:
            return self.news
        [steps] = self.news.steps
        endings, decisions = (
            each._replace(group=each.agent // 2 + 1) for each in (steps.endings, steps.decisions)
        )
        return self.news._replace(steps=[steps._replace(endings=endings, decisions=decisions)])

    def send(self, actions):
        [(continuous, discrete)] = actions
        if "drifting" in self.switches:
            continuous = self.random.uniform(-1, 1, continuous.shape)
        if "parked" not in self.switches:
            self.heading *= np.exp(0.5j * continuous[:, 0])
            self.place += 0.8 * continuous[:, 1] * self.heading
        if "fenced" in self.switches:
            self.place = self.place.real.clip(-HALF, HALF) + 1j * self.place.imag.clip(-HALF, HALF)
        picks = (discrete[:, 0] == 1) | bool({"picks itself", "drifting"} & set(self.switches))
        won = picks & (abs(self.fruit - self.place) < REACH) & ("no fruit" not in self.switches)
        fell = ~won & (np.maximum(abs(self.place.real), abs(self.place.imag)) > HALF)
        self.age += 1
        over = np.flatnonzero(won | fell | (self.age == self.limit))
        prize = won * ("late prize" not in self.switches)
        reward = self.step_reward + prize + self.fall * fell
        last = [each[over] for each in self.observe()]
        endings = Endings.of(self.spec, over, last, reward[over], ~(won | fell)[over])
        reward[over] = (1.0 * won - prize)[over]
        self.begin(over)
        decisions = Decisions.of(self.spec, range(self.count), self.observe(), reward)
        told = over if "tells" in self.switches else []
        statistics = [Statistic("Orchard/Success", float(won[n]), "mean") for n in told]
        self.news = News([Steps("Cart", 0, endings, decisions)], statistics=statistics)

    def set_parameters(self, parameters):
        pass

    def close(self):
        pass
