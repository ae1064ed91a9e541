"""Seconds and steps until a game's agents are good, with the config that `init` writes.

The build is told its game in PLAYER_TASK. For each episode it adds a line to the file that
PLAYER_CURVE names, with its port for `{port}`: decisions so far, the return, and the seconds since
its first step. So no trainer keeps its own score.
"""

import csv
import math
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import yaml

from .runs import RLTRAIN, Config, Run, entries, note, row

LEGEND = """\
A game is timed by its player's clock, until the mean return of its last training episodes rises \
to the mark. rltrain has the config that `init` writes, and ML-Agents the given one. A gain says \
how many times as soon as that row the first one is."""
COLUMNS = ("Game", "Trainer", "Seconds, by seed", "Median", "Gain", "Steps, by seed", "Median")
INIT = [sys.executable, "-m", "rltrain", "init", "--force"]
FIRST_SEED = 101  # `init`'s rules were chosen on seeds below 100


class Game(NamedTuple):
    name: str
    build: Path
    config: Config  # for ML-Agents
    mark: float
    episodes: int  # whose mean return is to reach the mark

    @property
    def flags(self) -> list[str]:
        return ["--env", str(self.build), "--no-graphics"]

    @property
    def variables(self) -> dict[str, str]:
        return {"PLAYER_TASK": self.name, "PLAYER_CURVE": "{folder}/curve-{port}.csv"}


class Episode(NamedTuple):
    seconds: float
    copy: str  # of the build
    decisions: int  # of that copy, so far
    total_reward: float


class Cost(NamedTuple):
    seconds: float = math.inf
    steps: float = math.inf


def read_game(name: str, build: str, config: str, mark: str, episodes: str) -> Game:
    settings = yaml.safe_load(Path(config).read_bytes())
    return Game(name, Path(build).absolute(), settings, float(mark), int(episodes))


def parts(options: Namespace) -> dict[str, Game]:
    return {words[0]: read_game(*words) for words in options.game}


def rows(name: str, game: Game, options: Namespace) -> list[str]:
    trainers = {
        f"rltrain, preferring {prefer}": (RLTRAIN, config_of_init(game, prefer))
        for prefer in options.prefer
    }
    if options.mlagents_learn:
        trainers["ML-Agents"] = [*options.mlagents_learn, "config.yaml"], game.config

    costs: dict[str, list[Cost]] = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + options.repeats):  # in turns
        for label, (command, config) in trainers.items():
            costs[label].append(cost := train(game, command, config, seed, options.give_up))
            note(f"{name}, {label}, seed {seed}: {cost.seconds:.1f} s, {cost.steps:,} steps")

    lines, first = [], median(each.seconds for each in next(iter(costs.values())))
    for label, each in costs.items():
        seconds, steps = zip(*each, strict=True)
        gain = median(seconds) / first
        shown = f"{gain:.2f}" if lines and 0 < gain < math.inf else ""
        lines.append(row(name, label, *cells(seconds, ".1f"), shown, *cells(steps, ",.0f")))
    return lines


def cells(values: tuple[float, ...], form: str) -> tuple[str, str]:
    """Each value, and their median."""
    *each, middle = (
        format(value, form) if value < math.inf else "missed" for value in (*values, median(values))
    )
    return " / ".join(each), middle


def config_of_init(game: Game, prefer: str) -> Config:
    """What `init` writes, with memory if ML-Agents has it."""
    flags = [] if prefer == "neither" else ["--prefer", prefer]
    if any("memory" in entry.get("network_settings", {}) for entry in entries(game.config)):
        flags.append("--memory")
    with Run([*INIT, *game.flags, *flags], {}, None, game.variables) as run:
        run.wait()
        return yaml.safe_load((run.folder / "config.yaml").read_bytes())


def train(game: Game, command: list[str], config: Config, seed: int, give_up: float) -> Cost:
    with Run([*command, *game.flags], config, seed, game.variables) as run:
        while True:
            # Reading the curves more often would take time from the trainer.
            is_running = run.wait(lambda until=run.seconds + 1: run.seconds > until)
            cost = cost_of_mark(episodes_in(run.folder), game.mark, game.episodes)
            if cost != Cost() or not is_running or run.seconds > give_up:
                return cost


def episodes_in(folder: Path) -> list[Episode]:
    """The episodes of all copies, in the order of their ends."""
    episodes = [
        Episode(float(seconds), path.name, int(decisions), float(total_reward))
        for path in folder.glob("curve-*.csv")
        # What follows the last line break is still being written.
        for decisions, total_reward, seconds in csv.reader(path.read_text().split("\n")[:-1])
    ]
    return sorted(episodes, key=lambda each: each.seconds)


def cost_of_mark(episodes: Iterable[Episode], mark: float, count: int) -> Cost:
    """When the mean of `count` returns first rises to the mark.

    It must have been below before, since the first episodes to end may be the lucky ones.
    """
    returns: deque[float] = deque(maxlen=count)
    decisions, was_below = {}, False
    for episode in episodes:
        returns.append(episode.total_reward)
        decisions[episode.copy] = episode.decisions
        if len(returns) < count:
            continue
        if fmean(returns) < mark:
            was_below = True
        elif was_below:
            return Cost(episode.seconds, sum(decisions.values()))
    return Cost()
