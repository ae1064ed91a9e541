"""Which episodes an evaluation counts."""

import itertools
import logging
from statistics import fmean

import attrs
import numpy as np
import pytest

from rltrain.environments.builtin.environment import BuiltinEnvironment
from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError, UsageError
from rltrain.specs import Decisions, Endings, Steps, identify
from rltrain.training.evaluation import episodes as playing
from rltrain.training.evaluation.episodes import EpisodeRunner
from tests.support import algorithm_for, spec_of

SPEC = spec_of(branches=())
POLICY = algorithm_for(SPEC).policy


class Timed(Environment):
    """Each copy has an agent that earns 1 a step, in episodes whose lengths are dealt in turn.

    `events` maps a step's number to a copy that then restarts, or to "silence" until a reset.
    """

    def __init__(self, lengths, copies=1, events=()):
        self.specs, self.lengths, self.events = {"A": SPEC}, iter(lengths), dict(events)
        self.copies, self.steps = np.arange(copies), 0

    def reset(self):
        self.left = np.array([next(self.lengths) for _ in self.copies])
        self.silent = False
        self._report(self.copies[:0], self.copies.tolist())

    def send(self, actions):
        self.steps += 1
        event = self.events.get(self.steps)
        self.silent |= event == "silence"
        self.left -= 1
        restarted = [event] if isinstance(event, int) else []
        ended = np.setdiff1d(np.flatnonzero(self.left == 0), restarted).astype(int)
        for copy in (*ended, *restarted):
            self.left[copy] = next(self.lengths)
        self._report(ended, restarted)

    def poll(self):
        return self.news

    def set_parameters(self, parameters): ...

    def close(self): ...

    def _report(self, ended, abandoned):
        def columns(copies):
            copies = copies[:0] if self.silent else copies
            zeros, seen = np.zeros(len(copies), np.float32), np.zeros((len(copies), 3), np.float32)
            return identify(copies, 0), (seen,), zeros + 1, zeros.astype(int), zeros

        ending, deciding = columns(ended), columns(self.copies)
        endings = Endings(*ending, np.zeros(len(ending[0]), bool))
        decisions = Decisions(*deciding, np.ones((len(deciding[0]), 0), bool))
        self.news = News([Steps("A", 0, endings, decisions)], abandoned)


def runner_of(environment, max_episode_steps=None):
    return EpisodeRunner(environment, lambda behavior: POLICY, max_episode_steps)


def play(runner, episodes):
    return runner.play(episodes, None, lambda: False)["A"]


def test_short_episodes_do_not_crowd_out_a_long_one_that_began_earlier():
    environment = Timed(itertools.chain([40], itertools.repeat(1)), copies=2)
    assert sorted(play(runner_of(environment), 5)) == [1, 1, 1, 1, 40]


def test_the_mean_over_many_copies_is_that_of_one():
    random = np.random.default_rng(0)
    runner = runner_of(Timed(iter(lambda: random.choice([1, 9]), None), copies=16))
    # The first eight to end would nearly all be short.
    assert fmean(fmean(play(runner, 8)) for _ in range(80)) == pytest.approx(5, abs=0.5)


def test_an_episode_lost_to_a_restart_is_replaced_by_a_whole_one():
    environment = Timed(itertools.count(5), copies=2, events={3: 0})
    assert play(runner_of(environment), 2) == [6, 7]


def test_a_long_evaluation_counts_only_whole_episodes():
    environment = Timed(itertools.repeat(3))
    assert play(runner_of(environment, max_episode_steps=4), 150) == [3] * 150


def test_an_endless_episode_ends_a_runs_evaluation_and_gives_a_user_no_score(monkeypatch, caplog):
    monkeypatch.setattr(playing, "LONGEST_EPISODE", 7)
    with caplog.at_level(logging.WARNING):
        assert play(runner_of(Timed([2, 10**9, 2])), 3) == [2, 7]
    assert caplog.text.count("max_episode_steps") == 1
    runner = EpisodeRunner(Timed([2, 10**9, 2]), lambda behavior: POLICY, None, cuts_off=False)
    with pytest.raises(UsageError, match=r"has not ended in 7 steps.*max_episode_steps"):
        play(runner, 3)


def test_an_episode_lasts_to_the_limit_that_its_task_declares(monkeypatch):
    monkeypatch.setattr(playing, "LONGEST_EPISODE", 7)
    environment = Timed(itertools.repeat(12))
    environment.specs["A"] = attrs.evolve(SPEC, metadata={"time_limit": 12})
    assert play(runner_of(environment), 2) == [12, 12]


def test_agents_that_fall_silent_are_given_a_fresh_start():
    environment = Timed(itertools.repeat(3), events={5: "silence"})
    assert play(runner_of(environment, max_episode_steps=4), 3) == [3] * 3


def test_agents_that_stay_silent_end_the_evaluation():
    environment = Timed(itertools.repeat(3), events=dict.fromkeys(range(5, 999), "silence"))
    with pytest.raises(RunError, match="no episode of A end in 400 steps"):
        play(runner_of(environment, max_episode_steps=4), 3)


def test_a_stop_request_gives_no_score():
    environment = Timed(itertools.repeat(3))
    assert runner_of(environment).play(9, None, lambda: environment.steps > 7) is None


def test_a_policy_for_other_agents_is_refused():
    with pytest.raises(UsageError, match="Check env, env_kwargs"):
        EpisodeRunner(Timed([]), lambda behavior: algorithm_for(spec_of()).policy, None)


def test_a_behavior_without_a_policy_takes_its_first_allowed_choices():
    environment, seen = BuiltinEnvironment("masks", {}, copies=range(3), seed=0), []

    def watch(news, answers):
        for mask, choices in zip(news.steps[0].decisions.mask, answers[0].discrete, strict=True):
            firsts = [branch.tolist().index(True) for branch in np.split(mask, [3, 7])]
            seen.append(choices.tolist() == firsts)

    EpisodeRunner(environment, lambda behavior: None, None).play(
        1, None, lambda: len(seen) >= 30, watch
    )
    assert seen == [True] * 30
