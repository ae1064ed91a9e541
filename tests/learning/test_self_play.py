"""ML-Agents' own checks of self-play, and two games in which the teams really meet."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import yaml

import rltrain
from rltrain.models.saved_model import open_model
from rltrain.specs import Actions
from rltrain.training.actor import Actor
from tests.environments.helpers import episodes, opened
from tests.learning.harness import SEEDS
from tests.learning.test_ppo import ppo

pytestmark = pytest.mark.learn

# The behaviours, their number of branches, the settings of self-play, and the steps.
ROWS = {
    "symmetric": (["A"], 0, (1, 2000, 2000, 10_000), 5000),
    "asymmetric": (["A", "B"], 1, (1, 10_000, 10_000, 400), 4000),
}
CONTROLS = {
    "never refreshed": (["A"], 1, (1, 2000, 4000, 10_000), 2500),
    "only the first snapshot": (["A", "B"], 0, (0, 5000, 5000, 2000), 3000),
}
SETTINGS = "play_against_latest_model_ratio", "save_steps", "swap_steps", "team_change"


def example(name):
    return yaml.safe_load((Path(__file__).parents[2] / "configs" / f"{name}.yaml").read_text())


def train(config, seed, results):
    place = {"results_dir": str(results), "run_id": str(seed)}
    rltrain.train(config | {"checkpoint_settings": place}, overrides={"env_settings.seed": seed})
    return results / str(seed)


def team_scores(row, seed, results, last=100):
    """Of each team's last episodes as it played them, since opponents are never evaluated."""
    names, branches, self_play, steps = row
    returns, step = defaultdict(list), Actor.step

    def watched(actor, news, *others):
        report = actor.report
        actor.report = lambda ended: (returns[news.team].extend(ended.reward), report(ended))
        actions, actor.report = step(actor, news, *others), report
        return actions

    behavior = ppo() | {"self_play": dict(zip(SETTINGS, self_play, strict=True))}
    keywords = {"behaviors": names, "teams": 2, "branches": branches}
    config = {
        "behaviors": dict.fromkeys(names, behavior | {"max_steps": steps}),
        "env_settings": {"env": "builtin:simple", "env_kwargs": keywords},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Actor, "step", watched)
        train(config, seed, results)
    scores = sorted(fmean(each[-last:]) for each in returns.values())
    print(f"seed {seed}: {scores}")
    return scores


@pytest.mark.parametrize("name", ROWS)
def test_both_teams_learn(name, tmp_path):
    worse, _ = np.transpose([team_scores(ROWS[name], seed, tmp_path) for seed in SEEDS])
    assert sum(worse > 0.9) >= 4


@pytest.mark.parametrize("name", CONTROLS)
def test_a_frozen_opponent_stays_behind(name, tmp_path):
    # An untrained team's episodes are long: 100 would reach back to its own turn at learning.
    scores = [team_scores(CONTROLS[name], seed, tmp_path, last=20) for seed in SEEDS]
    worse, better = np.transpose(scores)
    assert sum(better > 0.9) >= 4
    assert max(worse) < 0.9


def losses_against_chance(policy, env, seat, games=1000):
    """The share of games that the policy's best moves lose. An illegal move fails the test."""
    environment, random = opened(env, seed=seat), np.random.default_rng(seat)
    actor, batches, ended = Actor(policy, None, lambda _: None), [], 0

    def answer(steps):
        mask = steps.decisions.mask
        if steps.team != seat:
            choices = (random.random(mask.shape) * mask).argmax(1)[:, None]
            return Actions(np.zeros((len(mask), 0)), choices)
        batches.append(steps)
        actions = actor.step(steps)
        assert np.take_along_axis(mask, actions.discrete, 1).all()
        return actions

    environment.reset()
    while ended < games:
        news = environment.poll().steps
        ended += sum(len(steps.endings.agent) for steps in news if steps.team == seat)
        environment.send(list(map(answer, news)))
    return fmean(result < 0 for result, _, _ in episodes(batches))


def test_it_seldom_loses_tictactoe_to_chance_from_either_seat(tmp_path):
    config, passes = example("self_play_tictactoe"), 0
    for seed in SEEDS:
        policy = open_model(train(config, seed, tmp_path)).policy()
        lost = [losses_against_chance(policy, config["env_settings"]["env"], n) for n in (0, 1)]
        print(f"seed {seed}: lost {lost}")
        if (passes := passes + (max(lost) < 0.05)) == 4:
            break
    assert passes == 4
