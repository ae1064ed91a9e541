import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
from attrs import evolve
from click.testing import CliRunner
from gymnasium import Env, register
from gymnasium.spaces import Box

import rltrain
from rltrain.cli.main import main
from rltrain.errors import RunError, UsageError
from rltrain.maths.significance import Score
from rltrain.models.opponents import RandomPolicy
from rltrain.models.saved_model import open_model
from rltrain.training.evaluation.skill import Measurement, SkillScale
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.export import export
from rltrain.workflows.match import match
from rltrain.workflows.skill import SkillRequest, open_trials
from tests.workflows.runs import Run


def coin(chance, random):
    def play(count):
        wins = random.random(count) < chance
        return Score(wins.mean(), wins.var(), count)

    return Measurement(play, 2000)


def test_a_measurement_pools_its_episodes_and_keeps_to_its_limit():
    batches = {64: Score(1, 0.5, 64), 16: Score(6, 3, 16)}
    measurement = Measurement(batches.pop, 80)
    measurement.refine(lambda: 0)
    # The variance is 0.8 * 0.5 + 0.2 * 3 within the batches, and 0.8 * 1² + 0.2 * 4² between them.
    assert (measurement.mean, measurement.error) == pytest.approx((2, math.sqrt(5 / 79)))


@pytest.mark.parametrize("aim", [0.1, 0.3, 0.7, 0.95])
@pytest.mark.parametrize("power", [0.3, 1, 8])
def test_the_search_finds_its_aim_among_noisy_wins(aim, power):
    random, misses = np.random.default_rng(0), []

    def measure(clumsiness):
        return coin(0.1 + 0.8 * (1 - clumsiness.level**power), random)

    for _ in range(20):
        scale = SkillScale(coin(0.1, random), coin(0.9, random))
        misses.append(abs(1 - scale.search(aim, measure, 0.5).clumsiness.level ** power - aim))
    assert np.quantile(misses, 0.9) < 0.1


def test_where_skill_jumps_over_the_aim_another_pattern_is_tried():
    def exact(score):
        return Measurement(lambda count: Score(score, 0, count), 100)

    def measure(clumsiness):
        return exact(1 - clumsiness.level if clumsiness.pattern else clumsiness.level < 0.4)

    trial = SkillScale(exact(0), exact(1)).search(0.3, measure, 0.5)
    assert (trial.clumsiness.pattern, trial.skill) == (1, pytest.approx(0.3, abs=0.035))


class Push(Env):
    """Pays the mean of twelve actions: 0 for random play, and 1 at best."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.shortfall = 0, 0.0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.age += 1
        seen = self.np_random.random(1, np.float32)
        self.shortfall += (1 - float(action[0])) / 12
        info = {"shortfall": self.shortfall} if self.age == 12 else {}
        return seen, float(action[0]) / 12, self.age == 12, False, info


register("Push-v0", Push)


def with_weights(run, weights):
    """Train for no time, and then set these weights of the policy."""
    run.train(max_steps=1)
    checkpoint, path = run.checkpoint(), run.path / "A" / "checkpoint.pt"
    state = dict(checkpoint.state)
    for key, value in weights.items():
        state[f"policy.{key}"] = torch.tensor(value).expand_as(state[f"policy.{key}"])
    path.write_bytes(evolve(checkpoint, state=state).to_bytes())
    return run


@pytest.fixture(scope="module")
def pusher(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=f"gym:{__name__}:Push-v0")
    run.config["env_settings"] |= {"num_envs": 16, "num_workers": 0}
    return with_weights(run, {"mean.weight": 0.0, "mean.bias": 3.0, "log_std": 1.0})


def test_a_weakened_file_has_its_skill_in_eval_both_ways_and_in_a_script(pusher, tmp_path):
    path = tmp_path / "easy.onnx"
    done = CliRunner().invoke(main, ["export", str(pusher.path), "-o", str(path), "--skill", "0.4"])
    assert done.exit_code == 0, done.output

    def score(model, samples):
        scores = evaluate(model, episodes=200, seed=5, samples=samples, imports=[__name__])
        return scores["A"]["mean_reward"]

    for samples in (False, True):
        weakened = score(path, samples)
        assert weakened / score(pusher.path, samples) == pytest.approx(0.4, abs=0.1)
    assert score(path, samples=True) == weakened

    agent, seen = rltrain.load(path), np.random.default_rng(0).random((12, 300, 1), np.float32)
    state, actions = None, []
    for batch in seen:
        action, state = agent.predict(batch, state)
        actions.append(action)
    assert np.mean(actions) == pytest.approx(0.4, abs=0.1)

    shown = json.loads(CliRunner().invoke(main, ["inspect", str(path), "--json"]).stdout)
    assert (shown["metadata"]["skill"], shown["size_bytes"]) == (0.4, path.stat().st_size)
    assert 1 < shown["microseconds_per_decision"] < 50_000


@pytest.mark.learn
def test_skill_can_be_measured_by_a_statistic_of_which_less_is_better(pusher, tmp_path):
    export(
        pusher.path, path := tmp_path / "a.onnx", skill=SkillRequest(skill=0.7, measure="shortfall")
    )
    scores = evaluate(path, episodes=200, seed=5, imports=[__name__])
    assert scores["A"]["mean_reward"] == pytest.approx(0.7, abs=0.1)


def test_the_episodes_that_follow_a_reset_do_not_count(pusher, monkeypatch):
    step, begun = Push.step, Counter()

    def unpaid_at_first(task, action):
        begun[task] += task.age == 0
        return step(task, action * (begun[task] > 1))

    monkeypatch.setattr(Push, "step", unpaid_at_first)
    saved = open_model(pusher.path)
    with open_trials(saved, SkillRequest(skill=0.5)) as trials:
        begun.clear()
        assert trials.score(saved.policy(), False, 16).mean == pytest.approx(1)


def test_an_agent_that_has_not_learned_is_refused(tmp_path):
    run = with_weights(Run(tmp_path, env=f"gym:{__name__}:Push-v0"), {"mean.bias": -3.0})
    with pytest.raises(RunError, match="not clearly better"):
        export(run.path, tmp_path / "a.onnx", skill=SkillRequest(skill=0.5, most_episodes=32))
    assert not (tmp_path / "a.onnx").exists()


def test_a_weakened_model_does_not_replace_a_full_one(pusher):
    with pytest.raises(UsageError, match="is a model at full skill"):
        export(pusher.path, pusher.path / "A.onnx", skill=SkillRequest(skill=0.5))


@pytest.mark.parametrize(
    ("words", "said"),
    [("--env builtin:simple", "Only --skill"), ("--skill nan", "0 to 1"), ("--skill 30", "range")],
)
def test_bad_flags_are_refused(words, said):
    done = CliRunner().invoke(main, ["export", "run", "-o", "a.onnx", *words.split()])
    assert (done.exit_code, said in done.output) == (2, True)


@pytest.fixture
def duelist(tmp_path):
    """It never loses a match of builtin:duel. Random play draws 5 in 63 against it."""
    run = Run(tmp_path, env="builtin:duel")
    run.config["behaviors"]["A"]["network_settings"] = {"hidden_units": 11, "num_layers": 1}
    takes = [max(1, pile % 4) for pile in range(1, 12)]  # which is perfect play
    logits = [[10.0 * (take == choice) for take in takes] for choice in (1, 2, 3)]
    layer = (5 * np.eye(11, 12)).tolist()
    return with_weights(run, {"body.layers.0.weight": layer, "logits.weight": logits})


def test_among_rivals_the_score_is_the_share_of_wins_against_the_full_model(duelist):
    saved = open_model(duelist.path)
    with open_trials(saved, SkillRequest(skill=0.5)) as trials:
        assert trials.score(saved.policy(), True, 20) == (0.5, 0, 20)
        assert trials.score(RandomPolicy(trials.spec), True, 100).mean < 0.1
    with open_trials(saved, SkillRequest(skill=0.5, against="random")) as trials:
        assert trials.score(saved.policy(), True, 100).mean > 0.9


@pytest.mark.learn
def test_a_weakened_rival_draws_its_share_of_matches(duelist, tmp_path):
    export(duelist.path, easy := tmp_path / "a.onnx", skill=SkillRequest(skill=0.6))
    [games] = match([str(easy), str(duelist.path)], games=1000, seed=3)["games"]
    assert games["wins"] == 0
    assert games["draws"] / 1000 == pytest.approx(0.08 + 0.6 * 0.92, abs=0.1)
