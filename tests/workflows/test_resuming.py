"""A resumed trainer is what it was when its run stopped, field by field."""

import re
import shutil
from collections import deque
from collections.abc import Mapping

import attrs
import numpy as np
import pytest
from torch import Tensor, nn

from rltrain.algorithms.accumulation import Accumulator
from rltrain.capture.captured import Captured, RowWise
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.registry import REGISTRY
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.workflows import train as training
from tests.workflows.runs import PROBE, Run

# The fields that a resume may leave different, by the reason why that does no harm.
EXCEPTIONS = {
    "open episodes are cut off, since an environment cannot be saved": [
        r"actor\.(_agents|_agent_index|begun)",
        r"ring\.(previous|pending|_raw_pending|agent_capacity)",
        r"trainer\._writers",
        r"score\.(game|log)",
        r"joint\._(open|seen|copies)",
    ],
    "the rows that are still of use are compared by their numbers, wherever they lie": [
        r"ring\.(raw|columns|capacity|oldest)",
    ],
    "it is computed anew before it is read": [
        r"trainer\.(latest|_saved_means)",
        r"score\.final_score",
        r"joint\._first",
        r"sampler\._seen",
        r"distillation\.(expert|_places|_valid|optimizer\.(flat|_updated|_changes))",
        r"\._addresses",
    ],
    "opponents are drawn anew for the new games": [
        r"_play\.(opponents|teams|_swapped_at|rules)",
    ],
    "the pool of workers sets it": [r"algorithm\.actors_lag"],
}
IS_EXCEPTION = re.compile("|".join(f"{x}$" for each in EXCEPTIONS.values() for x in each))
STATELESS = Accumulator, Captured, RowWise, BehaviorSettings, type


def fields_of(value, path, seen):
    """Each plain value that can be reached from `value`, with its path."""
    if IS_EXCEPTION.search(path) or isinstance(value, STATELESS):
        return
    if isinstance(value, Tensor):
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray):
        yield path, (value.shape, value.tobytes())
    elif isinstance(value, int | float | str | set | np.generic | np.dtype | None):
        yield path, value
    elif isinstance(value, list | tuple | deque):
        for n, each in enumerate(value):
            yield from fields_of(each, f"{path}[{n}]", seen)
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from fields_of(each, f"{path}.{key}", seen)
    elif id(value) not in seen:
        seen[id(value)] = value
        yield from fields_of(attributes_of(value), path, seen)


def attributes_of(value):
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    own = dict(getattr(value, "__dict__", {}))
    if isinstance(value, nn.Module):
        for kind in ("_parameters", "_buffers", "_modules"):
            own |= own.pop(kind)
        own.pop("_trained", None)  # the attributes of its modules, once more
    return own


def state_of(trainer):
    if hasattr(trainer, "sampler"):
        trainer.sampler.state()  # gives the newest rows their priorities
    ring = trainer.ring
    first = ring.oldest if trainer.settings.hyperparameters.replays else ring.needed_from
    rows = ring.gather(np.arange(first, ring.count))
    return dict(fields_of({"rows": rows, "ring": ring, "trainer": trainer}, "", {}))


def stop_at(step, monkeypatch):
    """Have every launch stop at this step, as Ctrl-C does."""

    def save_if_due(self):
        if self._trainers and self._trainers[0].steps >= step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpointer, "save_if_due", save_if_due)


def stopped_and_resumed(run, monkeypatch, **start):
    """The trainer's state after a stop at step 150, and as a resume builds it."""
    built, build = [], training.build_trainer

    def spy(*arguments):
        trainer = build(*arguments)
        built.append((trainer, state_of(trainer)))
        return trainer

    monkeypatch.setattr(training, "build_trainer", spy)
    stop_at(150, monkeypatch)
    run.train(**start)
    [(stopped, _)] = built
    stopped.abandon(None)
    stopped.abandon_worker(0)
    run.train(resume=True)
    return state_of(stopped), built[1][1]


def field(state, ending):
    [value] = (value for path, value in state.items() if path.endswith(ending))
    return value


def changed(before, after):
    return sorted(key for key in before | after if before.get(key, ...) != after.get(key, ...))


def run_of(results, name, trainer_type, env="builtin:sacrifice", **settings):
    run, fields = Run(results, name, env), attrs.fields_dict(REGISTRY[trainer_type].settings)
    hyper = {"batch_size": 16, "buffer_size": 400 if "tau" in fields else 40}
    hyper |= {"buffer_init_steps": 20, "steps_per_update": 7, "num_epoch": 1, "policy_delay": 3}
    run.config["env_settings"]["num_workers"] = 0
    run.config["behaviors"]["A"] = {
        "trainer_type": trainer_type,
        "hyperparameters": {key: value for key, value in hyper.items() if key in fields},
        "network_settings": {"hidden_units": 4, "normalize": True},
        "reward_signals": {"extrinsic": {}, "rnd": {"network_settings": {"hidden_units": 4}}},
        "max_steps": 1000,
        "time_horizon": 4,
    } | settings
    return run


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A run whose policy fits no other here, and so must teach."""
    run = Run(tmp_path_factory.mktemp("earlier"), env="builtin:sacrifice")
    run.train(max_steps=10)
    return run.path


@pytest.mark.parametrize("trainer_type", REGISTRY)
def test_each_trainer_resumes_as_it_stopped(trainer_type, earlier, tmp_path, monkeypatch):
    run = run_of(tmp_path, "run", trainer_type)
    before, after = stopped_and_resumed(run, monkeypatch, init_path=str(earlier / "A"))
    assert field(before, "gradient_steps") > 0
    assert field(before, "distillation.rows_at_last_round") > 0
    assert changed(before, after) == []


@pytest.mark.parametrize("trainer_type", ["td3", "maddpg"])
def test_carried_weights_keep_their_ramp_and_anchor(trainer_type, tmp_path, monkeypatch):
    run_of(tmp_path, "old", trainer_type).train(max_steps=30)
    run = run_of(tmp_path, "new", trainer_type)
    run.config["behaviors"]["A"]["network_settings"]["hidden_units"] = 6
    before, after = stopped_and_resumed(run, monkeypatch, initialize_from="old")
    assert 0 < field(before, "actor_optimizer._ramp_step") < 200
    assert field(before, "actor_optimizer._anchor")
    assert changed(before, after) == []


@pytest.mark.parametrize("rules", [{}, {"simultaneous": True, "swap_steps": 2}])
def test_self_play_resumes_as_it_stopped(rules, tmp_path, monkeypatch):
    run = run_of(tmp_path, "run", "ppo", "builtin:duel", self_play={"save_steps": 40} | rules)
    before, after = stopped_and_resumed(run, monkeypatch)
    assert field(before, "_play.pool[2].rating")
    assert changed(before, after) == []


def test_a_model_teaches_on_after_its_file_is_gone(earlier, tmp_path):
    model, run = shutil.copy(earlier / "A.onnx", tmp_path), run_of(tmp_path, "run", "ppo")
    run.train(init_path=str(model), max_steps=10, carry_over={"teaching_steps": 200})
    (tmp_path / "A.onnx").unlink()
    run.train(resume=True, max_steps=250, summary_freq=250, carry_over={"teaching_steps": 200})
    assert len(run.curve("Losses/Teaching Loss")) == 1
    assert run.checkpoint().progress["distillation"] is None


def test_short_launches_add_up_to_a_rollout(tmp_path, monkeypatch):
    run = Run(tmp_path, env=PROBE)  # whose rollout has over 40 steps
    for step in (15, 30, 45):
        stop_at(step, monkeypatch)
        summary = run.train(resume=step > 15)
    assert summary["behaviors"]["A"]["gradient_steps"] == 2


def test_a_finished_run_keeps_no_rollout_of_an_earlier_stop(tmp_path, monkeypatch):
    run = Run(tmp_path, env=PROBE)
    stop_at(15, monkeypatch)
    run.train()
    assert (run.path / "A" / "A-15.replay.npz").exists()
    stop_at(999, monkeypatch)
    run.train(resume=True)
    assert not any(run.path.glob("A/*.npz"))


@pytest.mark.parametrize(("stop", "step"), [(50, 50), (999, 100)])
def test_replay_is_saved_at_a_stop_whatever_the_setting(stop, step, tmp_path, monkeypatch):
    run = Run(tmp_path, env=PROBE)
    stop_at(stop, monkeypatch)
    run.train(trainer_type="dqn", hyperparameters={"save_replay_buffer": False})
    assert [path.name for path in run.path.glob("A/*.npz")] == [f"A-{step}.replay.npz"]


def test_without_replay_a_trained_agent_gathers_more_than_a_batch_first(tmp_path):
    run = Run(tmp_path, env=PROBE)
    hyper = {"buffer_init_steps": 0, "batch_size": 4, "steps_per_update": 50}
    entry = {"trainer_type": "dqn", "hyperparameters": hyper}
    assert run.train(**entry, max_steps=200)["behaviors"]["A"]["gradient_steps"] == 4
    (run.path / "A" / "A-200.replay.npz").unlink()
    # It waits for a tenth of max_steps, so it updates at step 226 alone, and not at 204 and 254.
    assert run.train(**entry, max_steps=260, resume=True)["behaviors"]["A"]["gradient_steps"] == 5
