"""Train in rltrain's way and in ML-Agents', where they differ, and print docs/unity.md's figures.

    python scripts/differences.py
    python scripts/differences.py padding leavers --seeds 20
    python scripts/differences.py --demo Expert.demo

ML-Agents' way is patched in from here, one difference at a time. Before it is used, a check must
find that way in real updates with the patch, and not without. With `--demo` nothing is trained:
it shows which record of a recording holds the action for an observation. It needs scipy.
"""

import argparse
import io
import logging
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, chdir, closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Tuple
from gymnasium.wrappers import TransformObservation
from scipy import stats
from torch import Tensor

from rltrain.algorithms import ppo
from rltrain.algorithms.poca import POCA
from rltrain.config.loading import load_settings
from rltrain.environments.builtin import environment as builtin
from rltrain.environments.builtin.sparse import Sparse
from rltrain.environments.lockstep import AgentReport
from rltrain.environments.manager import open_environment
from rltrain.environments.unity import demo_reading
from rltrain.environments.unity.demo_writing import write_demo
from rltrain.errors import RltrainError
from rltrain.experience.rollouts import Rollout
from rltrain.experience.teams import NOBODY, Teams
from rltrain.maths.distributions import one_hot
from rltrain.maths.returns import standardized
from rltrain.networks.policy import ACTION_RANGE, GaussianPolicy
from rltrain.rewards.curiosity import Curiosity
from rltrain.rewards.gail import GAIL
from rltrain.rewards.model import PolicySteps, RewardModel
from rltrain.specs import Actions, ActionSpec, Array
from rltrain.training.trainers.demonstrations import load_demonstrations
from rltrain.workflows.record import EpisodeRecorder
from rltrain.workflows.train import train

Patch = Callable[[], AbstractContextManager[Any]]

EVALUATIONS = 4  # in a run, evenly spaced; its score is their mean, so that speed counts too
DEMO, DEMO_EPISODES = "expert.demo", 10


class Update(NamedTuple):
    """What a check sees: an algorithm that is about to take its gradient steps."""

    algorithm: Any
    rollout: Rollout
    given: tuple[Any, ...]  # what its loss takes for every decision, besides the rows


# Each of ML-Agents' ways, and a check that is true of that way alone.


@contextmanager
def padded_advantages() -> Iterator[None]:
    learn = ppo.PPO.learn

    def learn_padded(self: ppo.PPO, rollout: Rollout, *rest: Any) -> dict[str, float]:
        zeros = torch.zeros(_padded_size(rollout) - len(rollout), 1)
        with patch.object(
            ppo, "standardized", lambda real: standardized(torch.cat([real, zeros]))[: len(real)]
        ):
            return learn(self, rollout, *rest)

    with patch.object(ppo.PPO, "learn", learn_padded):
        yield


def advantages_are_standard_with_padding(update: Update) -> bool:
    real, size = update.given[0].ravel(), _padded_size(update.rollout)
    padding = np.full(size - len(real), -real.sum() / (size - len(real)))  # for a mean of 0
    return np.isclose(np.concatenate([real, padding]).std(), 1, atol=1e-3)


def _padded_size(rollout: Rollout) -> int:
    return rollout._sequences()[1].size


def raw_cloning() -> AbstractContextManager[Any]:
    cloning_outputs = GaussianPolicy.cloning_outputs

    def raw(self: GaussianPolicy, features: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        continuous, logits = cloning_outputs(self, features, normal)
        return ACTION_RANGE * continuous, logits

    return patch.object(GaussianPolicy, "cloning_outputs", raw)


def cloning_sees_the_sample(update: Update) -> bool:
    policy = update.algorithm.policy
    features, noise = torch.ones(1, policy.body.size), torch.ones(1, policy.noise_size)
    played = policy.choose(features, torch.ones(1, 0, dtype=torch.bool), noise)
    return torch.allclose(policy.cloning_outputs(features, noise)[0], played.sample)


def raw_gail_actions() -> AbstractContextManager[Any]:
    of = PolicySteps.of
    return patch.object(
        PolicySteps, "of", lambda rows, then: of(rows._replace(continuous=rows.sample), then)
    )


def gail_sees_the_sample(update: Update) -> bool:
    gail, (rows, following) = update.algorithm.rewards.gail, next(update.rollout.transitions())
    with patch.object(gail, "_score", wraps=gail._score) as score:
        gail.reward(rows, following)
    return np.array_equal(score.call_args.args[1].moves.continuous, rows.sample[0])


def first_input_penalty() -> AbstractContextManager[Any]:
    def slope(self: GAIL, inputs: list[Tensor], noise: Tensor) -> Tensor:
        first = inputs[0].detach().requires_grad_()
        beliefs, _ = self.discriminate([first, *inputs[1:]], noise)
        [gradient] = torch.autograd.grad(beliefs[:, 0].exp().sum(), first, create_graph=True)
        return (gradient.square().sum(1) + 1e-7).sqrt()

    return patch.object(GAIL, "slope", slope)


def slope_is_that_of_the_first_input(update: Update) -> bool:
    gail, step = update.algorithm.rewards.gail, 0.01
    first, *others = (torch.full((1, *shape), 0.5) for shape in gail.shapes)

    def belief(at: Tensor) -> Tensor:
        return gail.discriminate([at, *others], 0.0)[0][0, 0].exp()

    rises = [belief(first + x) - belief(first - x) for x in step * torch.eye(first.shape[1])]
    wanted = (torch.stack(rises).norm() / (2 * step)).item()
    return np.isclose(gail.slope([first, *others], 0.0).item(), wanted, rtol=0.01)


def idle_normalizer() -> AbstractContextManager[Any]:
    def update(self: RewardModel, batch: PolicySteps[Array], step: int) -> dict[str, float]:
        self.trained.fill_(1)
        return self.gradient_step(step, batch)

    return patch.object(Curiosity, "update", update)


def curiosity_only_clips(update: Update) -> bool:
    curiosity = update.algorithm.rewards.curiosity
    probe = torch.linspace(-9, 9, *curiosity.spec.observations[0].shape)
    return bool(curiosity.trained) and curiosity.preprocess([probe])[0].equal(probe.clamp(-5, 5))


@contextmanager
def actions_as_stored() -> Iterator[None]:
    answers = demo_reading._answers

    def unshifted(stored: list[Any], spec: ActionSpec) -> tuple[Array, Array]:
        return answers([stored[0], *stored[:-1]], spec)  # of which it skips the first

    with (
        patch.object(demo_reading, "_answers", unshifted),
        patch.object(demo_reading.Demo, "steps", lambda self: np.arange(len(self.done) - 1)),
    ):
        yield


def expert_lags(update: Update) -> bool:
    """The experts here are rules, so the answer to each observation is known."""
    moves = load_demonstrations(Path(DEMO), "A", update.algorithm.spec).moves
    rule = balance if moves.discrete.size else swing_up
    answers = np.hstack(rule(np.hstack(moves.observations)))
    taught = np.hstack([moves.continuous, moves.discrete])
    return np.isclose(taught[1:], answers[:-1], atol=1e-5).mean() > 0.99  # all but first steps


@contextmanager
def leavers_bootstrap() -> Iterator[None]:
    learn = POCA.learn

    def learn_alone(self: POCA, rollout: Rollout, reward: Array, discount: Array, step: int) -> Any:
        discount[_leavers(rollout)] = self.settings.reward_signals["extrinsic"].gamma
        return learn(self, rollout, reward, discount, step)

    with (
        patch.object(POCA, "learn", learn_alone),
        patch.object(
            Teams, "_surviving_teammates", lambda self: np.full(len(self._numbers), NOBODY)
        ),
    ):
        yield


def leavers_return_is_the_critics_guess(update: Update) -> bool:
    poca, rollout, (_, _, target, _) = update
    teams, leavers = Teams(rollout), _leavers(rollout)
    last = teams.gather(rollout.following[leavers], int(poca.critic.largest_team))
    guess, _ = poca._estimate(int(leavers.sum()), last, last[0].critic_memory[:, 0])
    gamma = poca.settings.reward_signals["extrinsic"].gamma
    wanted = teams.outcomes()[0][leavers] + gamma * guess[:, 0, 0]
    return np.allclose(target[leavers, 0], wanted, atol=1e-4)


def _leavers(rollout: Rollout) -> Array:  # [N]
    """The decisions after which an agent truly ended, and a groupmate played on."""
    teams = Teams(rollout)
    rows, present = teams.gather(rollout.following, teams.size)
    return rows.terminal[:, 0] & (present & ~rows.final).any(1)


# The tasks, and rules that play them well.


def swing_up(seen: Array) -> Actions:
    """Give a pendulum the energy that it has at rest on top, and catch it there."""
    cosine, sine, speed = seen.T
    lacking = 15 * (1 - cosine) - 0.5 * speed**2
    push = np.where(cosine > 0.85, -5 * np.arctan2(sine, cosine) - speed, 0.5 * lacking * speed)
    return Actions(np.float32(push.clip(-1, 1))[:, None], np.zeros((len(seen), 0), np.int64))


def balance(seen: Array) -> Actions:
    right = seen @ [0.1, 0.5, 10, 2] > 0
    return Actions(np.zeros((len(seen), 0), np.float32), np.int64(right)[:, None])


def dock(seen: Array) -> Actions:
    push = -2 * seen[:, :2] - seen[:, 2:]
    return Actions(push.clip(-1, 1), np.zeros((len(seen), 0), np.int64))


class Docking(gymnasium.Env[Any, Array]):
    """Push a puck to the origin. Nothing ends an episode early, so GAIL cannot pay for survival."""

    observation_space = Tuple([Box(-np.inf, np.inf, (2,))] * 2)  # its place, and its velocity
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place, self.velocity = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        return (self.place, self.velocity), {}

    def step(self, action: Array) -> Any:
        self.velocity = 0.8 * self.velocity + 0.2 * action
        self.place = (self.place + 0.2 * self.velocity).clip(-1, 1)
        return (self.place, self.velocity), -math.hypot(*self.place), False, False, {}


class FaintSparse(Sparse):
    """The corridor with a sensor in small units, which is what normalising is for."""

    def _report(self, reward: float) -> AgentReport:
        report = super()._report(reward)
        return report._replace(observations=0.02 * np.array(report.observations))


def swapped_docking() -> gymnasium.Env[Any, Array]:
    return TransformObservation(Docking(), lambda seen: seen[::-1], Docking.observation_space)


def dock_swapped(seen: Array) -> Actions:
    return dock(np.roll(seen, 2, 1))


builtin.TASKS["faint"] = FaintSparse
for name, make in (("Docking-v0", Docking), ("SwappedDocking-v0", swapped_docking)):
    gymnasium.register(name, make, max_episode_steps=25, disable_env_checker=True)


class Task(NamedTuple):
    """An environment, and the settings with which both ways are trained in it."""

    env: str
    steps: int
    behavior: dict[str, Any]
    expert: Callable[[Array], Actions] | None = None
    episodes: int = 16  # of each evaluation
    longest: int | None = None  # for tasks in which a policy can stand still for ever


SMALL = {"hidden_units": 32, "num_layers": 1}


def learner(rate: float, batch: int, buffer: int, **more: Any) -> dict[str, Any]:
    sizes = {"batch_size": batch, "buffer_size": buffer}
    hyper = {"learning_rate": rate, "learning_rate_schedule": "constant", **sizes}
    return {"hyperparameters": hyper, "network_settings": SMALL, **more}


def recurrent(rate: float, batch: int, buffer: int, length: int) -> dict[str, Any]:
    memory = {"memory_size": 16, "sequence_length": length}
    return learner(rate, batch, buffer, network_settings=SMALL | {"memory": memory})


def gail(use_actions: bool) -> dict[str, Any]:
    signal = {"demo_path": DEMO, "use_actions": use_actions, "gamma": 0.8, "learning_rate": 3e-3}
    signal["network_settings"] = {"hidden_units": 64}
    return learner(1e-3, 128, 512, reward_signals={"gail": signal})


def curious(**policy: Any) -> dict[str, Any]:
    network = SMALL | {"normalize": True}
    signal = {"strength": 0.1, "learning_rate": 1e-3, "network_settings": network}
    signals = {"extrinsic": {}, "curiosity": signal}
    return learner(3e-3, 128, 512, reward_signals=signals, network_settings=SMALL | policy)


CLONING = learner(
    3e-3, 64, 512, behavioral_cloning={"demo_path": DEMO}, network_settings={"hidden_units": 32}
)
TEAM = learner(1e-3, 64, 512, trainer_type="poca")
TASKS = {
    "memory": Task("builtin:memory", 2000, recurrent(1e-3, 64, 128, 32), None, 50, 20),
    "CartPole, LSTM": Task("gym:CartPole-v1", 8000, recurrent(3e-3, 256, 1024, 32)),
    "Pendulum, cloning": Task("gym:Pendulum-v1", 20_000, CLONING, swing_up),
    "Docking, cloning": Task("gym:Docking-v0", 8000, CLONING, dock),
    "CartPole, cloning": Task("gym:CartPole-v1", 4000, CLONING, balance),
    "Docking, GAIL with actions": Task("gym:Docking-v0", 40_000, gail(True), dock),
    "Docking, GAIL, place first": Task("gym:Docking-v0", 40_000, gail(False), dock),
    "Docking, GAIL, velocity first": Task(
        "gym:SwappedDocking-v0", 40_000, gail(False), dock_swapped
    ),
    "sparse": Task("builtin:sparse", 80_000, curious(), None, 1),
    "sparse, small units": Task("builtin:faint", 80_000, curious(normalize=True), None, 1),
    "sacrifice": Task("builtin:sacrifice", 6000, TEAM, None, 100),
    "sacrifice, for longer": Task("builtin:sacrifice", 24_000, TEAM, None, 100),
    "group": Task("builtin:group", 2400, TEAM, None, 50, 50),
}


class Way(NamedTuple):
    """One of ML-Agents' ways: its patch, the check that detects it, and the tasks to compare on."""

    patch: Patch
    check: Callable[[Update], bool]
    tasks: list[str]


WAYS = {
    "padding": Way(
        padded_advantages, advantages_are_standard_with_padding, ["memory", "CartPole, LSTM"]
    ),
    "cloning-scale": Way(
        raw_cloning, cloning_sees_the_sample, ["Pendulum, cloning", "Docking, cloning"]
    ),
    "gail-scale": Way(raw_gail_actions, gail_sees_the_sample, ["Docking, GAIL with actions"]),
    "penalty": Way(
        first_input_penalty,
        slope_is_that_of_the_first_input,
        [
            "Docking, GAIL with actions",
            "Docking, GAIL, place first",
            "Docking, GAIL, velocity first",
        ],
    ),
    "normaliser": Way(idle_normalizer, curiosity_only_clips, ["sparse", "sparse, small units"]),
    "pairing": Way(actions_as_stored, expert_lags, ["CartPole, cloning", "Pendulum, cloning"]),
    "leavers": Way(
        leavers_bootstrap,
        leavers_return_is_the_critics_guess,
        ["sacrifice", "sacrifice, for longer", "group"],
    ),
}


def run(task: Task, way: Patch, seed: int) -> list[float]:
    """Train in a scratch folder, and give the evaluations."""
    evaluation = {"interval": task.steps // EVALUATIONS, "episodes": task.episodes}
    copies = {"num_envs": 8, "num_workers": 0, "max_episode_steps": task.longest}
    settings = load_settings(
        {
            "behaviors": {"A": task.behavior | {"max_steps": task.steps, "evaluation": evaluation}},
            "env_settings": {"env": task.env, "seed": seed, **copies},
            "torch_settings": {"device": "cpu", "threads": 1},
        }
    )
    scores: list[float] = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder), way():
        if task.expert:
            Path(DEMO).write_bytes(recording(task.env, task.expert))
        train(settings, on_evaluation=lambda behavior, step, score: bool(scores.append(score)))
    return scores


@cache
def recording(env: str, expert: Callable[[Array], Actions]) -> bytes:
    settings = load_settings({"env_settings": {"env": env, "seed": 0, "num_workers": 0}})
    with closing(open_environment(settings)) as environment, io.BytesIO() as file:
        [(name, spec)] = environment.specs.items()
        recorder = EpisodeRecorder(spec, DEMO_EPISODES, max_episode_steps=200)
        environment.reset()
        for _ in range(200 * DEMO_EPISODES + 1):
            [steps] = environment.poll().steps
            actions = expert(np.hstack(steps.decisions.observations))
            recorder.add(steps, actions)
            environment.send([actions])
        write_demo(file, name, spec, [each.records for each in recorder.episodes], 0.0)
        return file.getvalue()


def check_results(task: Task, way: Patch, check: Callable[[Update], bool]) -> set[bool]:
    """The check's results at the updates of a short run, bar the first, which is untrained."""
    optimize, found = ppo.ProximalAlgorithm.optimize, []

    def spy(self: Any, rollout: Rollout, gradient_of: Any, given: Any, step: int) -> Any:
        if self.gradient_steps:
            found.append(bool(check(Update(self, rollout, given(np.arange(len(rollout)))))))
        return optimize(self, rollout, gradient_of, given, step)

    steps = min(task.steps, 4 * task.behavior["hyperparameters"]["buffer_size"])
    with patch.object(ppo.ProximalAlgorithm, "optimize", spy):
        run(task._replace(steps=steps, episodes=1), way, seed=0)
    return set(found)


@cache
def score(task: str, way: Patch, seed: int) -> float:
    return fmean(run(TASKS[task], way, seed))


def compare(name: str, task: str, seeds: range) -> None:
    way = WAYS[name]
    for each, wanted in ((nullcontext, False), (way.patch, True)):
        if check_results(TASKS[task], each, way.check) != {wanted}:
            raise SystemExit(f"{way.check.__name__} should be {wanted} with {each.__name__}.")
    ours, theirs = np.array([[score(task, x, n) for n in seeds] for x in (nullcontext, way.patch)])
    margin = stats.sem(ours - theirs) * stats.t.ppf(0.975, len(seeds) - 1)
    print(
        f"| {name} | {task} | {TASKS[task].steps:,} | {ours.mean():.3f} | {theirs.mean():.3f} "
        f"| {(ours - theirs).mean():+.3f} ± {margin:.3f} "
        f"| {(ours > theirs).sum()} to {(ours < theirs).sum()} |",
        flush=True,
    )


def examine(path: Path) -> None:
    """Print how well each pairing's actions explain what follows, and follow from what is seen."""
    demo = demo_reading.read_demo(path)
    with actions_as_stored():
        stored = demo_reading.read_demo(path)
    vectors = [each for each in demo.observations if each.ndim == 2]
    seen, steps = np.hstack([np.zeros((len(demo.done), 0)), *vectors]), demo.steps()[:-1]
    change = seen[steps + 1] - seen[steps]
    if not change.any():
        print(f"{path.name}: no vector observation changes, so there is nothing to go by.")
        return
    for label, source, at in (
        ("the same record, as ML-Agents takes it", stored, steps),
        ("the next record", stored, steps + 1),
        ("rltrain's choice", demo, steps),
    ):
        choices = one_hot(torch.from_numpy(source.discrete[at]), demo.spec.actions.branches)
        action = np.hstack([source.continuous[at], choices])
        print(
            f"{path.name}, {len(steps)} steps, {label}: the action explains "
            f"{explained(action, change).max():.3f} of the change in one feature, and the "
            f"observation {explained(seen[steps], action).mean():.3f} of the action."
        )


def explained(inputs: Array, outputs: Array) -> Array:
    """The R² of each output that varies, with each half predicted by a line through the other."""
    inputs, outputs = np.hstack([inputs, np.ones((len(inputs), 1))]), outputs[:, outputs.std(0) > 0]
    halves = np.array_split(np.arange(len(inputs)), 2)
    errors = [
        inputs[held] @ np.linalg.lstsq(inputs[fitted], outputs[fitted])[0] - outputs[held]
        for held, fitted in (halves, halves[::-1])
    ]
    return 1 - np.square(np.concatenate(errors)).mean(0) / outputs.var(0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ways", nargs="*", help=f"of {', '.join(WAYS)}; all by default")
    parser.add_argument("--seeds", type=int, default=10, help="how many, counting from 1")
    parser.add_argument("--demo", type=Path, nargs="+", default=[], help="recordings to examine")
    arguments = parser.parse_args()
    if arguments.seeds < 2 or set(arguments.ways) - set(WAYS):
        parser.error(f"give at least 2 seeds, and ways from {', '.join(WAYS)}")
    logging.disable(logging.WARNING)  # advice on runs that are short on purpose
    for path in arguments.demo:
        examine(path)
    if not arguments.demo:
        print("| Difference | Task | Steps | rltrain | ML-Agents' way | Gain, 95% | Seeds won |")
        print("|---" * 7 + "|")
        for name in arguments.ways or WAYS:
            for task in WAYS[name].tasks:
                compare(name, task, range(1, arguments.seeds + 1))


if __name__ == "__main__":
    try:
        main()
    except RltrainError as error:
        raise SystemExit(str(error)) from None
