"""Runs the examples of the docs in the working directory, with every training made very short.

The stand-in player takes the place of the Unity Editor, and of any build that a command names.
"""

import math
import re
import runpy
import shlex
import threading
from collections.abc import Mapping
from pathlib import Path

import attrs
import yaml
from click.testing import CliRunner

from rltrain.cli.main import main
from rltrain.environments import survey
from rltrain.environments.manager import open_environment
from rltrain.environments.unity import launcher, player_pool
from rltrain.training.distributed.placement import InProcessWorker
from rltrain.workflows import chosen_config, diagnose, init, several_seeds, train
from rltrain.workflows.sweep import search, trial_run
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build, play_in_thread

# Wherever a setting of one of these names is higher or unlimited, it is lowered to this.
CEILINGS = {
    "max_steps": 64,
    "max_episode_steps": 12,
    "summary_freq": 64,
    "time_horizon": 4,
    "sequence_length": 4,
    "batch_size": 8,
    "buffer_size": 32,
    "buffer_init_steps": 32,
    "num_epoch": 1,
    "hidden_units": 16,
    "episodes": 2,
    "num_envs": 2,
    "num_workers": 0,  # a process would take seconds to import torch
    "trials": 2,
    "seeds": 1,
    "finalists": 1,
    "final_seeds": 1,
    "parallel": 1,
}


def shortened(settings):
    if isinstance(settings, Mapping):
        return {name: shortened(each) for name, each in settings.items()}
    if not attrs.has(type(settings)):
        return settings
    fields = shortened(attrs.asdict(settings, recurse=False))
    if fields.get("max_steps") == "auto":
        fields["max_steps"] = math.inf
    if fields.get("checkpoint_interval", 0) < fields.get("max_steps", 0) < 500_000:
        fields["checkpoint_interval"] = 32
    for name in (x for x in fields.keys() & CEILINGS if not isinstance(fields[x], tuple)):
        fields[name] = min(CEILINGS[name], math.inf if fields[name] is None else fields[name])
    return attrs.evolve(settings, **fields)


class Reader:
    """Does what a page tells its reader to do, and fails if that does not work."""

    def __init__(self, monkeypatch):
        self._patch, self._train, run_sweep = monkeypatch.setattr, train.train, search.run_sweep
        self.build = make_build(Path("stand-in").absolute(), behavior="Walker", agents=2)
        self.trainings, self.behavior = 0, "Walker"

        def sweep_briefly(sweep, folder, *, force, cluster):
            brief = attrs.evolve(sweep, settings=shortened(sweep.settings))
            results = run_sweep(brief, folder, force=force)
            assert not any(row["error"] for row in results["trials"] + results["final"]), results
            return results

        def open_for_trial(settings, **keywords):
            if settings.env_settings.env is None:
                self._press_play(self.behavior, teams=1)
            return open_environment(settings, **keywords)

        def run_seed_here(run, seed, stop):
            settings, launch = run
            with one_at_a_time:
                self._train_briefly(settings, launch=launch)
            return 0

        one_at_a_time = threading.Lock()
        self._patch(several_seeds, "_run", run_seed_here)
        for workflow in (init, chosen_config, diagnose):
            self._patch(workflow, "open_environment", open_for_trial)
        self._patch(diagnose, "ENOUGH_STEPS", 0)
        self._patch(survey, "STEPS", 50)
        self._patch(train, "train", self._train_briefly)
        self._patch(trial_run, "train", self._train_briefly)
        self._patch(search, "run_sweep", sweep_briefly)
        self._patch(search, "Child", lambda make: InProcessWorker(make()))
        self._patch(launcher, "find_executable", lambda env: self.build)

    def type(self, command):
        """Run an `rltrain` command, which must succeed, and give all that it prints."""
        program, *arguments = shlex.split(command, comments=True)
        assert program == "rltrain", "This command is neither run nor listed."
        if len(arguments) == 1:  # a command that is only named
            arguments.append("--help")
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    def try_config(self, text):
        """Run a YAML example as a sweep or a config. One without behaviours gets the defaults."""
        keys = yaml.safe_load(text).keys()
        path = Path("configs/sweeps/example.yaml")
        path.write_text(text, "utf-8")
        if "base" in keys:
            return self.type(f"rltrain sweep {path.as_posix()} --force")
        assert "[WARNING]" not in (said := self.type(f"rltrain check {path.as_posix()}")), said
        rest = "" if keys & {"behaviors", "default_settings"} else "--set default_settings={}"
        return self.type(f"rltrain run {path.as_posix()} --run-id example --force {rest}")

    def follow(self, example):
        if module := re.match(r"# (\w+\.py)\n", example.text):  # which the reader is to save
            Path(module[1]).write_text(example.text, "utf-8")
        elif example.language == "sh":
            printed = _form(self.type(example.text)).splitlines()
            for line in example.shown:
                assert _form(line) in printed, f"{line!r} is not among {printed}"
        elif example.language == "yaml":
            self.try_config(example.text)
        else:
            assert example.language == "python", "This block is neither run nor listed."
            Path("example.py").write_text(example.text, "utf-8")
            runpy.run_path("example.py", run_name="__main__")

    def _press_play(self, behavior, teams):
        self._patch(player_pool, "EDITOR_PORT", free_port())
        play_in_thread(player_pool.EDITOR_PORT, behavior=behavior, agents=2, teams=teams)

    def _train_briefly(self, settings, *arguments, **keywords):
        settings = shortened(settings)
        env = attrs.evolve(settings.env_settings, seed=1, cluster=None)
        if env.env is None and not keywords.get("opened"):
            name, entry = next(iter(settings.behaviors.items()), (self.behavior, None))
            self._press_play(name, teams=2 if entry and entry.self_play else 1)
        summary = self._train(attrs.evolve(settings, env_settings=env), *arguments, **keywords)
        counts = summary["behaviors"].values()
        assert all(each["gradient_steps"] or not each["steps"] for each in counts), summary
        self.trainings += 1
        return summary


def _form(line):
    """The text with each number replaced by 0, and each backslash by a slash."""
    return re.sub(r"-?\d[\d.,]*", "0", line).replace("\\", "/")
