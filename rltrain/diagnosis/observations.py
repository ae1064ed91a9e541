"""Checks of what agents observe: values that never change, and positions in the world."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from rltrain.diagnosis.problem import Problem, listed
from rltrain.environments.step_log import Sightings, feature_slices
from rltrain.specs import Array, BehaviorSpec, ObservationSpec

ENOUGH_STEPS, ENOUGH_EPISODES = 200, 8  # some values change only as an episode begins
ENOUGH_WINS = 5  # after which every flag of the game's progress must have been set
APART_BY_CHANCE = 1e-3


def constant_sensors(sensors: Sequence[ObservationSpec]) -> Problem:
    fix = "look for a missing sensor.AddObservation(...) in CollectObservations"
    if any(len(each.shape) == 3 for each in sensors):
        fix = "check that the sensor faces the scene, and leave out --no-graphics for a camera"
    elif any(map(_is_rays, sensors)):
        fix = "check the sensor's Ray Length, Ray Layer Mask and Detectable Tags"
    return Problem(
        "constant_observation",
        f"the observation {', '.join(repr(each.name) for each in sensors)} has never changed, so "
        "the policy cannot tell states apart by it",
        fix,
        "check that step and reset write it afresh",
    )


def constant_observations(
    seen: Sightings, spec: BehaviorSpec, *, wins: int, in_unity: bool
) -> Iterator[Problem]:
    """Sensors that show nothing, and stretches of a vector that look as if they were never set.

    Most constant values are harmless: a height on a flat floor, or a flag that chance never sets.
    """
    begun = np.count_nonzero(seen.previous < 0)
    is_stateless = np.count_nonzero(~seen.final) <= begun  # each episode is one decision
    if len(seen.agent) < ENOUGH_STEPS or begun < ENOUGH_EPISODES or is_stateless:
        return
    constant = (seen.features == seen.features[0]).all(0)
    if constant.size and constant.all():
        yield constant_sensors(spec.observations)
        return
    # Two zeros in a row may be flags, until the game has been won. Three may be a Vector3.
    shortest = 2 if wins >= ENOUGH_WINS else 3 if in_unity else math.inf
    for sensor, columns in zip(spec.observations, feature_slices(spec), strict=True):
        values = seen.features[:, columns]
        hits_nothing = _is_rays(sensor) and np.isin(values[0], (0, 1)).all()
        if constant[columns].all() and (sensor.is_camera or hits_nothing):
            yield constant_sensors([sensor])
        elif unset := [n for run in _unset_runs(values) if len(run) >= shortest for n in run]:
            yield Problem(
                "constant_observation",
                f"{listed('value', unset)} of the observation {sensor.name!r} (counting from 0) "
                f"stayed at {', '.join(f'{x:g}' for x in values[0, unset[:8]])} in every episode",
                "in CollectObservations, look for a sensor.AddObservation(...) of something that "
                "is never set, or for a Space Size larger than what is added",
                "look for a part of the observation that step and reset never set",
            )


def _is_rays(sensor: ObservationSpec) -> bool:
    return "RayPerception" in sensor.name


def _unset_runs(values: Array) -> Iterator[list[int]]:  # [N, size]
    """Stretches of constants with two zeros or more, away from flags, contacts and rotations."""
    constant = (values == values[0]).all(0)
    is_sparse = ((values == 0).mean(0) > 0.25) | np.isin(values, (0, 1)).all(0)
    in_quaternion, squares = np.zeros_like(constant), np.square(values[:ENOUGH_STEPS])
    for start in np.flatnonzero(constant[:-3]):
        in_quaternion[start : start + 4] |= np.allclose(squares[:, start : start + 4].sum(1), 1)
    for is_constant, numbers in groupby(range(len(constant)), constant.__getitem__):
        whole = list(numbers)
        around = slice(max(0, whole[0] - 1), whole[-1] + 2)
        has_flags = 1 in values[0, whole] or (is_sparse & ~constant)[around].any()
        run = [n for n in whole if not in_quaternion[n]]
        if is_constant and not has_flags and np.count_nonzero(values[0, run] == 0) >= 2:
            yield run


def unseen_tags(seen: Sightings, spec: BehaviorSpec, *, wins: int) -> Iterator[Problem]:
    """Tags that no ray has hit, though agents have been all the way to the goal.

    Of several ray sensors, one may well look over the heads of some objects, so all must agree.
    """
    sensors = zip(spec.observations, feature_slices(spec), strict=True)
    unseen = [_unseen_tags(seen.features[:, columns]) for x, columns in sensors if _is_rays(x)]
    if wins >= ENOUGH_WINS and unseen and (tags := sorted(set.intersection(*unseen))):
        fix = (
            "check that the object has exactly that tag, and a collider at the rays' height and in "
            "their Ray Layer Mask, or remove the tag"
        )
        symptom = f"no ray has ever hit {listed('element', tags)} of Detectable Tags"
        yield Problem("constant_observation", symptom, fix, fix)


def _unseen_tags(values: Array) -> set[int]:  # [N, rays * (tags + 2)]
    """Each ray gives a flag for each tag, a flag for a miss, and a distance."""
    size = values.shape[1]
    distances = np.flatnonzero(~np.isin(values, (0, 1)).all(0))
    # Some rays may never hit, so the distances that show may lie several rays apart.
    for stride in (n for n in range(3, size + 1) if size % n == 0 and distances.size):
        rays = values.reshape(-1, stride)
        if ((distances + 1) % stride == 0).all() and (rays[:, :-1].sum(1) <= 1).all():
            return set(np.flatnonzero(~rays[:, :-2].any(0)).tolist())
    return set()


def world_positions(seen: Sightings, spec: BehaviorSpec) -> Iterator[Problem]:
    """Values that keep to a range of their own for each agent, episode after episode."""
    if spec.agent_names:  # named agents have roles, and may well have places of their own
        return
    apart = np.zeros(seen.features.shape[1], bool)
    for team in np.unique(seen.team):
        apart |= _apart_by_agent(seen, (seen.team == team) & ~seen.final)
    for sensor, columns in zip(spec.observations, feature_slices(spec), strict=True):
        if numbers := np.flatnonzero(apart[columns]).tolist():
            yield Problem(
                "world_position",
                f"{listed('value', numbers)} of the observation {sensor.name!r} (counting from 0) "
                "kept to a different range for each agent, as positions in the world do, so what "
                "is learned in one area does not hold in the next",
                "in CollectObservations, write transform.localPosition for transform.position",
                "subtract each copy's origin from the positions that it observes",
            )


def _apart_by_agent(seen: Sightings, chosen: Array) -> Array:  # [N] bool -> [F] bool
    agents, episodes = np.unique(seen.agent[chosen & (seen.previous < 0)], return_counts=True)
    # One episode cannot tell an agent's area from the place where it happened to start.
    agents, episodes = agents[episodes > 1], episodes[episodes > 1]
    apart = np.zeros(seen.features.shape[1], bool)
    if len(agents) < 2:
        return apart
    rows = [chosen & (seen.agent == agent) for agent in agents]
    own, groups = [seen.features[x] for x in rows], np.array([seen.group[x][0] for x in rows])
    low, high = np.array([x.min(0) for x in own]), np.array([x.max(0) for x in own])  # [agents, F]
    width = np.median(high - low, axis=0)
    for feature in np.flatnonzero((width > 0) & (np.ptp((low + high) / 2, axis=0) > 1.2 * width)):
        order = np.argsort(low[:, feature])
        gaps = low[order[1:], feature] > np.maximum.accumulate(high[order[:-1], feature])
        apart[feature] = any(
            _chance_of_split(episodes[order], lower) < APART_BY_CHANCE
            and not _splits_a_group(groups[order], lower)
            for lower in (np.flatnonzero(gaps) + 1).tolist()
        )
    return apart


def _splits_a_group(groups: Array, lower: int) -> bool:
    """A group shares one area, so a gap between its members is one between their posts."""
    return bool(np.intersect1d(groups[:lower], groups[lower:]).any())


def _chance_of_split(episodes: Array, lower: int) -> float:
    """If all agents were alike, the chance that the lowest episodes are all of `lower` agents'."""
    ways = math.comb(int(episodes.sum()), int(episodes[:lower].sum()))
    return math.comb(len(episodes), lower) / ways
