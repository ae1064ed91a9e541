"""Recording a saved policy's play as a demonstration."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Unpack

import numpy as np
from attrs import Factory, define

from rltrain.environments.interface import News
from rltrain.environments.unity.demo_reader import LIMITS, MOST_BYTES, MOST_RECORDS, decoded_size
from rltrain.environments.unity.demo_writer import encode_record, write_demo
from rltrain.errors import RunError, UsageError
from rltrain.outputs.files import replacing
from rltrain.processes.interrupts import stop_requests
from rltrain.specs import Actions, BehaviorSpec, Decisions, Endings, Steps, copy_of
from rltrain.workflows.eval_setup import EvaluationSetup, PlayOptions, open_for_scoring

logger = logging.getLogger(__name__)

FRAMING = 8  # bytes, at most, that a record takes in a file besides its own


@define(eq=False)
class Episode:
    """One agent's episode, as the encoded records of a `.demo` file. Only `kept` ones get any."""

    kept: bool
    records: list[bytes] = Factory(list)
    length: int = 0  # in decisions
    last: Actions | None = None  # the answer to its latest decision

    def add_action(self, actions: Actions, row: int) -> None:
        self.length += 1
        self.last = Actions(actions.continuous[row].copy(), actions.discrete[row].copy())

    def add_record(self, spec: BehaviorSpec, batch: Decisions | Endings, row: int) -> None:
        self.records.append(encode_record(spec, batch, row, self.last))


class EpisodeRecorder:
    """Sorts the steps of many agents into episodes, and keeps the first `count` that begin."""

    def __init__(self, spec: BehaviorSpec, count: int, max_episode_steps: int) -> None:
        self.spec, self.count, self.max_episode_steps = spec, count, max_episode_steps
        self.episodes: list[Episode] = []
        self._open: dict[int, Episode] = {}  # by agent
        self._records = self._bytes = 0

    def abandon(self, copies: Sequence[int]) -> None:
        agents = np.fromiter(self._open, np.int64)
        for agent in agents[np.isin(copy_of(agents), copies)].tolist():
            if (episode := self._open.pop(agent)).kept:
                self.episodes.remove(episode)

    def add(self, steps: Steps, actions: Actions) -> None:
        for row, agent in enumerate(steps.endings.agent.tolist()):
            if agent in self._open:
                self._write(self._open.pop(agent), steps.endings, row)
        decisions = steps.decisions
        for row, agent in enumerate(decisions.agent.tolist()):
            if agent in self._open and self._open[agent].length == self.max_episode_steps:
                cut_off = Endings(*decisions[:-1], interrupted=decisions.agent == agent)
                self._write(self._open.pop(agent), cut_off, row)
            if agent not in self._open:
                self._open[agent] = Episode(kept=len(self.episodes) < self.count)
                if self._open[agent].kept:
                    self.episodes.append(self._open[agent])
            episode = self._open[agent]
            self._write(episode, decisions, row)
            episode.add_action(actions, row)

    def _write(self, episode: Episode, batch: Decisions | Endings, row: int) -> None:
        if not episode.kept:
            return
        episode.add_record(self.spec, batch, row)
        self._records += 1
        self._bytes += max(len(episode.records[-1]) + FRAMING, decoded_size(self.spec))
        if self._records > MOST_RECORDS or self._bytes > MOST_BYTES:
            raise UsageError(
                f"A .demo file may hold {LIMITS}. Lower --episodes, and record several files into "
                "one folder, each with another --seed."
            )


def record(
    model: str | Path,
    output: str | Path,
    *,
    behavior: str | None = None,
    episodes: int = 10,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    **options: Unpack[PlayOptions],
) -> None:
    """Play as `evaluate` does, and write one behaviour's episodes to a `.demo` file."""
    setup = EvaluationSetup(Path(model), {"env_settings.seed": seed, **(overrides or {})}, options)
    settings = setup.settings(episodes)
    recorders: dict[str, EpisodeRecorder] = {}  # of one behaviour, by the environment's name
    with (
        replacing(Path(output)) as file,  # first, so that a bad place shows before any play
        stop_requests() as stop,
        open_for_scoring(settings) as environment,
    ):
        runner, names = setup.runner(environment, settings)

        def watch(news: News, answers: Sequence[Actions]) -> None:
            if behavior is None and len(names) > 1:
                raise UsageError(
                    f"{model} plays {_listed(names)}, and a .demo file holds one behavior. "
                    "Choose it with --behavior."
                )
            for recorder in recorders.values():
                recorder.abandon(news.abandoned)
            for steps, actions in zip(news.steps, answers, strict=True):
                if (name := steps.behavior) in names and behavior in (None, name, names[name]):
                    if name not in recorders:
                        recorders[name] = EpisodeRecorder(
                            environment.specs[name], episodes, runner.longest_episode(name)
                        )
                    recorders[name].add(steps, actions)

        played = runner.play(episodes, None, stop.is_set, watch)
        if played is None:
            raise RunError("The recording was interrupted, and nothing was written.")
        if not recorders:
            raise UsageError(f"--behavior {behavior}: {model} plays only {_listed(names)}.")
        [(name, recorder)] = recorders.items()
        mean_reward = fmean(played[name])
        write_demo(
            file, name, recorder.spec, [each.records for each in recorder.episodes], mean_reward
        )
    logger.info(
        "Recorded %d episodes of %s to %s: %d steps, with a mean reward of %.3f.",
        *(episodes, name, output, sum(each.length for each in recorder.episodes), mean_reward),
    )


def _listed(names: Mapping[str, str]) -> str:
    return ", ".join(map(repr, names.values()))
