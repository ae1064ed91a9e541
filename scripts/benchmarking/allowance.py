"""The score of the model that a run ships, after as long as ML-Agents takes for some steps.

The build has one behaviour, and writes both PLAYER_CURVE, as a game, and PLAYER_REPORT. The
report also has {"returns": {NAME: {"last_100": MEAN}}}. With PLAYER_RIVAL=scripted, a game of two
teams plays one of them itself, and gives the other's share of the goals as "goal share".
"""

import json
import sys
from argparse import Namespace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from . import games
from .runs import RLTRAIN, Config, Run, changed, entries, note, row
from .scenes import played

LEGEND = """\
ML-Agents is timed with the given config, over whole rounds of updates. rltrain has the config \
that `init` writes, and as long as ML-Agents would take for the steps. The player scores the model \
that is shipped. *At the mark* is when the mean return in training first rose to it."""
COLUMNS = (
    *("Game", "ML-Agents' steps/s", "Seconds allowed", "Score, by seed", "Median"),
    *("Seconds to the mark, by seed", "Median"),
)
EVAL = [sys.executable, "-m", "rltrain", "eval"]
BUFFER_SIZE = 10_240  # ML-Agents' default
TIMED_ROUNDS, LEAST_TIMED_STEPS = 2.2, 20_000  # a little over two, since a round ends late


class Allowance(NamedTuple):
    game: games.Game
    steps: int  # of ML-Agents


def parts(options: Namespace) -> dict[str, Allowance]:
    return {
        game[0]: Allowance(games.read_game(*game), int(float(steps)))
        for *game, steps in options.allowance
    }


def rows(name: str, allowance: Allowance, options: Namespace) -> list[str]:
    game, command = allowance.game, [*options.mlagents_learn, "config.yaml"]
    timed = changed(game.config, max_steps=steps_to_time(game.config))
    rate = played(name, [*command, *game.flags], timed, 0).rate
    seconds = allowance.steps / rate
    config = changed(games.config_of_init(game, "neither"), stop={"minutes": seconds / 60})

    scores, waits = [], []
    for seed in range(games.FIRST_SEED, games.FIRST_SEED + options.repeats):
        with Run([*RLTRAIN, *game.flags], config, seed, game.variables) as run:
            run.wait()
            cost = games.cost_of_mark(games.episodes_in(run.folder), game.mark, game.episodes)
            scores.append(score(game, next(run.folder.glob("results/*/*.onnx"))))
        waits.append(cost.seconds)
        note(f"{name}, seed {seed}: {scores[-1]:.4g} after {seconds:.0f} s; {cost}")
    by_seed = " / ".join(f"{each:.4g}" for each in scores)
    cells = f"{rate:,.0f}", f"{seconds:.0f}", by_seed, f"{median(scores):.4g}"
    return [row(name, *cells, *games.cells(tuple(waits), ".0f"))]


def steps_to_time(config: Config) -> int:
    """SAC updates all the time, and its buffer says nothing of a round."""
    on_policy = (each for each in entries(config) if each.get("trainer_type") != "sac")
    buffers = (
        each.get("hyperparameters", {}).get("buffer_size", BUFFER_SIZE) for each in on_policy
    )
    return max(LEAST_TIMED_STEPS, int(TIMED_ROUNDS * max(map(float, buffers), default=0)))


def score(game: games.Game, model: Path) -> float:
    """By the player's own count."""
    command = [*EVAL, str(model), "--episodes", str(game.episodes), *game.flags]
    variables = {"PLAYER_TASK": game.name, "PLAYER_RIVAL": "scripted"}
    variables["PLAYER_REPORT"] = "{folder}/report-{port}.json"
    with Run(command, {}, None, variables) as run:
        run.wait()
        reports = [json.loads(path.read_bytes()) for path in run.folder.glob("report-*.json")]
    returns = max(reports, key=lambda report: report["counts"]["decisions"])["returns"]
    return returns.get("goal share", next(iter(returns.values())))["last_100"]
