"""Wrappers, `python:` environments, vectors, and what an episode's info tells."""

import shutil

import numpy as np
import pytest

import rltrain
from rltrain.config.loading import load_settings
from rltrain.environments.manager import open_environment
from rltrain.environments.spaces.infos import InfoReader
from rltrain.errors import RunError, UsageError
from rltrain.specs import SUCCESS, Actions
from rltrain.workflows.evaluate import evaluate
from tests.environments.wrapped import NAME
from tests.workflows.runs import Run

COUNTING = f"python:{NAME}:Counting"


def opened(env, **keys):
    settings = {"env_settings": {"env": env, "seed": 1, **keys}, "default_settings": {}}
    return open_environment(load_settings(settings))


def history_of(environment, steps):
    [spec], history = environment.specs.values(), []
    environment.reset()
    for _ in range(steps):
        history.append(news := environment.poll())
        environment.send([Actions.zeros(spec.actions, len(x.decisions.agent)) for x in news.steps])
    return history


def bonus_run(tmp_path, amount=2):
    run = Run(tmp_path, env=COUNTING)
    run.config["env_settings"]["wrappers"] = [
        {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 1}},
        {f"{NAME}.Bonus": {"amount": amount}},
    ]
    return run


def test_wrappers_serve_training_in_a_worker_and_evaluation_has_its_own(tmp_path):
    run = bonus_run(tmp_path)
    own = [run.config["env_settings"]["wrappers"][0], {f"{NAME}.Bonus": {"amount": 8}}]
    summary = run.train(
        {"env_settings.num_workers": 1}, evaluation={"episodes": 2, "wrappers": own}
    )
    assert summary["behaviors"]["A"]["mean_reward"] == 2
    assert run.curve("Evaluation/Mean Reward") == [(100, 8)]
    assert evaluate(run.path, overrides={"env_settings.num_workers": 0})["A"]["mean_reward"] == 8


@pytest.mark.parametrize("file", ["A.onnx", "A/checkpoint.pt"])
def test_a_lone_model_imports_no_wrapper_that_the_user_has_not_named(file, tmp_path):
    (run := bonus_run(tmp_path / "results")).train(max_steps=0)
    lone, typed = shutil.copy(run.path / file, tmp_path), {"env_settings.env": COUNTING}
    with pytest.raises(UsageError, match=r"--import gymnasium\.wrappers"):
        evaluate(lone, overrides=typed)
    assert evaluate(lone, imports=["gymnasium.wrappers", NAME])["A"]["mean_reward"] == 2


@pytest.mark.parametrize(
    ("entry", "kind", "words"),
    [
        ("Bonus", UsageError, "needs its module"),
        ("absent_module.Bonus", UsageError, "there is no module 'absent_module'"),
        (f"{NAME}.Bonsu", UsageError, "did you mean Bonus"),
        (f"{NAME}.Bonus", UsageError, "missing 1 required positional argument: 'amount'"),
        (f"{NAME}.Bonus: {{amount: 0}}", RunError, "(?s)in `step`.*ZeroDivisionError"),
        ("builtins.id", UsageError, "gives a int, but must give an environment"),
        ("atari", UsageError, "needs an Atari game"),
    ],
)
def test_a_bad_wrapper_is_blamed_with_its_line(entry, kind, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = f"default_settings: {{}}\nenv_settings:\n  env: gym:CartPole-v1\n  wrappers: [{entry}]"
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(kind, match=words) as raised:
        rltrain.train("a.yaml")
    assert "a.yaml:4: env_settings.wrappers" in str(raised.value)


def test_only_an_environment_with_spaces_takes_wrappers():
    with pytest.raises(UsageError, match="only a Gymnasium or PettingZoo environment"):
        opened("builtin:simple", wrappers=["atari"])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_no_transition_of_a_vector_spans_a_reset(mode):
    clocks, ended = {}, 0  # by agent: the episode and age that it last observed
    for news in history_of(opened(f"python:{NAME}:vector", env_kwargs={"mode": mode}), 30):
        [(_, _, endings, decisions)] = news.steps
        told = {(each.agent, each.tag): each.value for each in news.statistics}
        for agent, (clock, *_), reward, cut_off in zip(
            endings.agent,
            zip(*endings.observations, strict=True),
            endings.reward,
            endings.interrupted,
            strict=True,
        ):
            episode, age = clocks[agent]
            assert (*clock, reward, cut_off) == (episode, age + 1, 2 + 2.5, age == 2)
            assert (told[agent, SUCCESS], told[agent, "Info/age"]) == (episode % 4 == 0, age + 1)
            clocks[agent], ended = (episode + 1, -1), ended + 1
        for agent, clock in zip(decisions.agent, decisions.observations[0], strict=True):
            episode, age = clocks.get(agent, (0, -1))
            assert tuple(clock) == (episode, age + 1)
            clocks[agent] = episode, age + 1
    assert ended > 20


@pytest.mark.parametrize(
    ("env", "keywords"),
    [
        ("python:gymnasium:make_vec", {"id": "CartPole-v1", "num_envs": 2}),
        ("python:mpe2.simple_spread_v3:parallel_env", {}),
        (f"python:{NAME}:own", {}),
    ],
)
def test_whatever_a_callable_gives_trains_and_is_evaluated(env, keywords, tmp_path):
    run = Run(tmp_path, env=env, **keywords)
    assert run.train(time_horizon=8)["behaviors"]["A"]["gradient_steps"]
    assert evaluate(run.path, episodes=2)["A"]["episodes"] == 2


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("builtins:dict", {}, "gives a dict"),
        (f"{NAME}:Countin", {}, "did you mean Counting"),
        (f"{NAME}:vector", {"env_kwargs": {"mode": "NextStep"}, "num_envs": 2}, "its own copies"),
        ("Homing", {}, "given to rltrain.train"),
    ],
)
def test_a_callable_that_cannot_serve_is_refused(name, keys, words):
    with pytest.raises(UsageError, match=words):
        opened(f"python:{name}", **keys)


def test_the_last_numbers_of_an_episodes_info_become_statistics():
    first = next(x.statistics for x in history_of(opened(COUNTING), 5) if x.statistics)
    assert {each.tag for each in first} == {"Info/age", "Info/nested/episode", SUCCESS}


def test_the_best_model_and_stop_can_follow_the_success_rate(tmp_path):
    run = Run(tmp_path, env=COUNTING)
    evaluation = {"interval": 20, "episodes": 1, "measure": "success"}
    summary = run.train(evaluation=evaluation, stop={"success": 1})
    assert (summary["stopped_because"], summary["behaviors"]["A"]["steps"]) == ("reward", 20)
    assert run.checkpoint(file="best.pt").progress["standing"]["best"] == 1
    assert evaluate(run.path, episodes=8)["A"]["success_rate"] == 0.25
    with pytest.raises(UsageError, match="is_success"):
        Run(tmp_path, "other").train(evaluation=evaluation)


def test_an_episode_that_lacks_is_success_is_a_failure_once_another_had_it():
    reader, infos = InfoReader(), [{}, {"is_success": True}, {}]
    assert [[x.value for x in reader.statistics(info, "A", 0)] for info in infos] == [[], [1], [0]]
    assert reader.statistics({}, "B", 0) == []


def test_a_mark_for_success_that_no_episode_tells_of_is_warned_of(tmp_path, caplog):
    Run(tmp_path).train(evaluation={"interval": 20, "episodes": 1}, stop={"success": 1})
    assert caplog.text.count("has stop.success, but no episode") == 1


def test_bytes_can_be_codes_and_not_pixels():
    pixels, codes = (
        history_of(opened(f"python:{NAME}:Film", uint8_observations=kind), 1)[0]
        .steps[0]
        .decisions.observations[0]
        for kind in ("pixels", "codes")
    )
    assert (pixels.dtype, codes.dtype) == (np.uint8, np.float32)
    assert np.array_equal(pixels, codes) and codes.shape == (1, 1, 6, 6)


def test_an_action_mask_can_be_ignored():
    masks = [
        history_of(opened("gym:Taxi", action_masks=reads), 1)[0].steps[0].decisions.mask.all()
        for reads in (True, False)
    ]
    assert masks == [False, True]
