import math
from types import SimpleNamespace

import pytest
from pytest import approx

from rltrain.config.loading import load_settings
from rltrain.training import timer
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from rltrain.workflows.report import tables
from rltrain.workflows.report.configs import differences, group_seeds
from rltrain.workflows.report.estimates import aligned, final_score, line_of
from rltrain.workflows.report.runs import GROUP_REWARD, LESSON, REWARD, read_runs
from tests.workflows.report.folders import launch, mlagents_run, our_run, rewards, write_logs
from tests.workflows.runs import PROBE, Run


def curve(folder):
    [run] = read_runs([folder])
    return [point[:3] for point in run.curves["A"][REWARD]]


def configs_in(folder):
    return group_seeds(read_runs([folder]))


def test_a_resume_drops_the_pause_and_the_points_that_were_lost(tmp_path):
    our_run(tmp_path, rewards(1, 2, -9, -9))  # killed, with its checkpoint at step 250
    launch(tmp_path / "A", 90_000, rewards(3, first=300), start=250)
    assert curve(tmp_path) == [(100, 1, 1), (200, 2, 2), (300, 2.5 + 1, 3)]


def test_so_does_a_resume_of_mlagents(tmp_path):
    mlagents_run(tmp_path, rewards(1, 2, -9, -9))
    launch(tmp_path / "A", 50_000, [])  # failed at once
    launch(tmp_path / "A", 90_000, rewards(3, first=300))
    assert curve(tmp_path) == [(100, 1, 1), (200, 2, 2), (300, 2 + 1, 3)]


def test_real_runs_are_read_as_tensorboard_reads_them(tmp_path):
    resumed, other = Run(tmp_path, "real-1"), Run(tmp_path, "real-2")
    resumed.train()
    resumed.train(resume=True, max_steps=300)
    other.train({"env_settings.seed": 2}, max_steps=300)
    [config] = configs_in(tmp_path)
    assert (config.name, [run.notes for run in config.runs]) == ("real", [[], []])
    points = config.curves("A", REWARD)[0]
    assert [(point.step, point.value) for point in points] == resumed.curve()
    assert [point.seconds for point in points] == sorted(point.seconds for point in points)
    assert all(point.samples for point in points)
    assert {"environment", "acting", "learning"} <= config.runs[0].phases.keys()


def test_the_time_of_a_killed_launch_counts_up_to_its_checkpoint(tmp_path, monkeypatch):
    def learn_until_killed(trainer):
        clock.now += 1
        if trainer.steps == 70 and not clock.has_killed:
            clock.has_killed = True
            raise GeneratorExit  # which, like a kill, saves nothing

    clock, run = SimpleNamespace(now=0, has_killed=False), Run(tmp_path, branches=1, step_size=1)
    monkeypatch.setattr(timer.time, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(OnPolicyTrainer, "learn", learn_until_killed)
    with pytest.raises(GeneratorExit):
        run.train(checkpoint_interval=50)
    # Step 50 takes 51 turns of the loop.
    assert read_runs([run.path])[0].phases == {"learning": 51}
    run.train(resume=True)
    assert read_runs([run.path])[0].phases == {"learning": 51 + 51}


def test_seeds_go_apart_if_their_settings_differ_or_they_are_unfinished(tmp_path):
    horizons = {"ppo-seed10": 5, "ppo-seed11": 5, "x-1": 6, "x-2": 7, "x-3": 6, "x-4": 7}
    for seed, (name, horizon) in zip([10, 11, 1, 2, 3, 4], horizons.items(), strict=True):
        our_run(tmp_path / name, rewards(1), seed, time_horizon=horizon)
    our_run(tmp_path / "ppo-seed12", rewards(1), 12, "error", time_horizon=5)
    configs = group_seeds(read_runs([tmp_path, tmp_path / "x-1"]))
    assert {config.name: [run.name for run in config.runs] for config in configs} == {
        "ppo": ["ppo-seed10", "ppo-seed11"],
        "ppo-seed12": ["ppo-seed12"],
        "x-1 and 1 more": ["x-1", "x-3"],
        "x-2 and 1 more": ["x-2", "x-4"],
    }
    assert differences(configs) == {"behaviors.A.time_horizon": ["5", "5", "6", "7"]}


def test_an_mlagents_run_lies_beside_ours(tmp_path):
    mlagents_run(tmp_path / "before", rewards(1, 2, 3))
    our_run(tmp_path / "now", rewards(1, 2, 3), behavior="Renamed")
    old, new = configs = configs_in(tmp_path)
    assert differences(configs) == {"trained with": ["ML-Agents", "rltrain"]}
    assert old.curves("A", REWARD) == new.curves("A", REWARD) != []
    [run] = old.runs
    assert (run.finished, run.notes) == (True, [])
    assert run.phases == {"environment": 7, "acting": 3, "learning": 6, "recording": 1, "other": 3}


def test_the_interval_is_over_seeds(tmp_path):
    for seed in (1, 2, 3):
        our_run(tmp_path / str(seed), rewards(-50, 2 * seed), seed)
    score = final_score(configs_in(tmp_path)[0].curves("A", REWARD))
    assert score == (4, approx(4.3027 * 2 / math.sqrt(3), 1e-4), "3 seeds", [2, 4, 6])


def test_a_lone_run_pools_the_episodes_of_its_last_tenth(tmp_path):
    ends = [(900, [-50]), (950, [1, 2, 3]), (1000, [6])]
    points = [(step, 1, {REWARD: own, GROUP_REWARD: [10] * len(own)}) for step, own in ends]
    score = final_score(configs_in(our_run(tmp_path, points))[0].curves("A", REWARD))
    # 11, 12, 13 and 16 have a variance of 14 / 3.
    assert score[:3] == (13, approx(3.1824 * math.sqrt(14 / 3 / 4), 1e-4), "4 episodes")


def test_a_mean_covers_only_what_every_seed_does(tmp_path):
    our_run(tmp_path / "1", rewards(0, 2, 4, 6), 1)
    our_run(tmp_path / "2", rewards(10, 20, first=150), 2)
    curves = configs_in(tmp_path)[0].curves("A", REWARD)
    steps, values = aligned([line_of(each, "step") for each in curves])
    assert (steps.tolist(), values.tolist()) == ([150, 200, 250], [[1, 2, 3], [10, 15, 20]])


def test_a_long_curve_is_averaged_down(tmp_path):
    [config] = configs_in(our_run(tmp_path, rewards(*[0, 1] * 300)))
    steps, values = line_of(config.curves("A", REWARD)[0], "step")
    assert (steps[:2].tolist(), values.tolist()) == ([150, 350], [0.5] * 300)


def test_lessons_say_when_and_by_how_many_they_were_reached(tmp_path):
    criteria = {"completion_criteria": {"behavior": "A"}}
    course = [{"name": name, "value": 1} | criteria for name in ("low", "middle")]
    parameters = {"wall": {"curriculum": [*course, {"name": "high", "value": 3}]}, "wind": 1}
    for seed, numbers in enumerate([(0, 1, 1), (0, 0, 2)]):
        tags = [{LESSON + "wall": number, LESSON + "wind": 0} for number in numbers]
        points = zip((100, 200, 300), (1, 2, 3), tags, strict=True)
        our_run(tmp_path / str(seed), list(points), seed, parameters=parameters)
    configs = configs_in(tmp_path)
    assert tables.curricula(configs, "A") == ["wall"]
    reached = {row.name: row.arrivals for row in tables.lessons(configs, "A", "wall")}
    assert reached == {"low": [0, 0], "middle": [200, 300], "high": [300]}


@pytest.mark.parametrize(
    "config",
    [
        "behaviors: {A: {reward_signals: {curiosity: {encoding_size: 64}}}}",
        "behaviors: {A: {framework: pytorch}}\nparameter_randomization: null",
        "A: {trainer: ppo, use_recurrent: false, max_steps: 300}",
        "behaviors: {A: {}}\nenv_settings: {env: 'gym:module_that_is_absent:Task-v0'}",
    ],
)
def test_settings_are_read_as_check_reads_them(tmp_path, config, caplog):
    path = mlagents_run(tmp_path, rewards(1, 2, 3)) / "configuration.yaml"
    path.write_text(config)
    [run] = read_runs([tmp_path])
    assert not caplog.text
    assert run.settings == load_settings(path)


def test_settings_that_clash_are_still_compared(tmp_path):
    our_run(tmp_path, rewards(1), trainer_type="poca", network_settings={"hidden_units": 7})
    [run] = read_runs([tmp_path])
    assert run.settings.behaviors["A"].network_settings.hidden_units == 7


def cut_events(folder):
    [path] = folder.glob("A/events*")
    path.write_bytes(path.read_bytes()[:-5])


def overwrite(name, text):
    return lambda folder: (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("make", "harm", "note", "steps"),
    [
        (our_run, cut_events, "has a damaged A/events", 200),
        (our_run, lambda run: (run / "run_logs/summary.json").unlink(), "or was killed", 300),
        (our_run, lambda run: launch(run / "A", 2000, rewards(4, first=400), 300), "killed", 400),
        (our_run, lambda run: our_run(run, rewards(1), reason="error"), "with an error", 100),
        (our_run, lambda run: our_run(run, []), "has plotted nothing", 0),
        (our_run, lambda run: our_run(run, [(9, 1, {"Entropy": 1})]), "has no reward for A", 9),
        (our_run, lambda run: our_run(run, rewards(1, math.nan)), "NaN or infinite", 100),
        (our_run, overwrite("run_logs/summary.json", "[]"), "summary.json that is damaged", 300),
        (our_run, overwrite("run_logs/timers.json", "{"), "timers.json that is damaged", 300),
        (our_run, overwrite("configuration.yaml", "a: ["), "yaml that is damaged", 300),
        (mlagents_run, lambda run: (run / "configuration.yaml").unlink(), "or was killed", 300),
        (mlagents_run, lambda run: mlagents_run(run, rewards(1, 2)), "before max_steps", 200),
    ],
)
def test_what_is_wrong_with_a_run_is_said(tmp_path, make, harm, note, steps):
    harm(make(tmp_path, rewards(1, 2, 3)))
    [run] = read_runs([tmp_path])
    assert note in run.notes[0]
    assert run.steps("A") == steps


def test_unitys_meta_files_are_no_event_files(tmp_path):
    [path] = our_run(tmp_path, rewards(1)).glob("A/events*")
    path.with_name(f"{path.name}.meta").write_text("fileFormatVersion: 2")
    assert read_runs([tmp_path])[0].notes == []


@pytest.mark.parametrize("points", [[], rewards(1)])
def test_the_cause_of_a_failure_is_given(tmp_path, points):
    error = "Game failed in `step`.\nTraceback (most recent call last):\n  File x\nKeyError: 3"
    summary = {"stopped_because": "error", "error": error, "behaviors": {}}
    write_logs(our_run(tmp_path, points), summary=summary)
    assert read_runs([tmp_path])[0].notes[0] == "failed: Game failed in `step`. KeyError: 3"


def test_a_sweep_that_was_replaced_is_left_out(tmp_path):
    (tmp_path / "sweep.json").write_text("{}")
    for name in ("trial-0/seed-1", "replaced/trial-0/seed-1"):
        our_run(tmp_path / name, rewards(1))
    assert [run.name for run in read_runs([tmp_path])] == ["seed-1"]


def test_a_run_that_was_replaced_is_left_out(tmp_path):
    (run := Run(tmp_path, env=PROBE)).train()
    run.train(force=True, max_steps=50)
    assert [(each.name, each.steps("A")) for each in read_runs([tmp_path])] == [("run", 50)]
