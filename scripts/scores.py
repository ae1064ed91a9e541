"""Train the configs of configs/tuned/, score them, and print their table.

    python scripts/scores.py --picture docs/images/scores.png
    python scripts/scores.py ppo_hopper --seeds 1 2

It needs gymnasium[box2d,mujoco], and matplotlib for the picture. Finished runs are kept, so it can
be stopped and started again. A run is repeated if it was cut short or its config has changed.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rltrain
from rltrain.config.loading import load_settings, to_plain
from rltrain.outputs.files import write_bytes
from rltrain.workflows.evaluate import evaluate

CONFIGS = Path(__file__).parents[1] / "configs" / "tuned"
EPISODES = 100
ONE_CORE = {"torch_settings.device": "cpu", "torch_settings.threads": 1}
IN_PROCESS = {"env_settings.num_workers": 0}  # so that this process's clock counts all the work


class Task(NamedTuple):
    zoo: float  # RL Baselines3 Zoo's published score
    floor: float  # for the mean over seeds
    seeds: tuple[int, ...] = (101, 102, 103)  # settings were chosen on seeds below 100


TEN_SEEDS = tuple(range(201, 211))  # for CartPole, whose runs are quick and vary most
TASKS = {
    "ppo_cartpole": Task(500, 490, TEN_SEEDS),
    "ppo_acrobot": Task(-73.5, -85),
    "ppo_lunar_lander": Task(242, 230),
    "ppo_hopper": Task(2410, 2100, (101, 102)),
    "ppo_half_cheetah": Task(5819, 4500, (101, 102)),
    "a2c_cartpole": Task(500, 475, TEN_SEEDS),
    "dqn_lunar_lander": Task(154, 120),
    "sac_pendulum": Task(-157, -175),
    "td3_pendulum": Task(-152, -175),
    "ddpg_pendulum": Task(-152, -175),
}


class Result(NamedTuple):
    config: dict[str, Any]
    score: float
    wall_minutes: float  # of training alone, as is the next
    cpu_minutes: float
    curve: list[tuple[int, float]]  # steps, and the mean return of training episodes


def train_and_score(config: dict[str, Any], seed: int, folder: Path) -> Result:
    overrides = {
        "env_settings.seed": seed,
        "checkpoint_settings.results_dir": str(folder.parent),
        "checkpoint_settings.run_id": folder.name,
        "checkpoint_settings.force": True,
    }
    wall, cpu = time.perf_counter(), time.process_time()
    summary = rltrain.train(config, overrides=overrides | ONE_CORE | IN_PROCESS)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    if summary["stopped_because"] != "max_steps":
        sys.exit("Stopped. The same command goes on from the last finished run.")
    scores = evaluate(folder, episodes=EPISODES, seed=seed + 1000, overrides=ONE_CORE | IN_PROCESS)
    ((behavior, score),) = scores.items()
    events = EventAccumulator(str(folder / behavior)).Reload()
    curve = [(each.step, each.value) for each in events.Scalars("Environment/Cumulative Reward")]
    score = score.get("success_rate", score["mean_reward"])  # a goal task tells of its successes
    return Result(config, score, wall / 60, cpu / 60, curve)


def kept_or_new(name: str, config: dict[str, Any], seed: int, results_dir: Path) -> Result:
    path = results_dir / f"{name}-{seed}.json"
    # The kept config spells out the defaults of its day, so a changed one repeats the run.
    settings = load_settings(config)
    if path.exists():
        kept = Result(**json.loads(path.read_bytes()))
        if load_settings(kept.config) == settings:
            return kept
    result = train_and_score(to_plain(settings), seed, path.with_suffix(""))
    write_bytes(path, json.dumps(result._asdict()).encode())
    return result


def result_of(name: str, seed: int, results_dir: Path) -> Result:
    config = yaml.safe_load((CONFIGS / f"{name}.yaml").read_bytes())
    return kept_or_new(name, config, seed, results_dir)


def number(value: float) -> str:
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2
    return f"{value:,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def describe(config: dict[str, Any]) -> tuple[str, str, int]:
    """Its trainer, task and steps."""
    (behavior,) = config["behaviors"].values()
    task = config["env_settings"]["env"].removeprefix("gym:")
    return behavior["trainer_type"].upper(), task, behavior["max_steps"]


def table_row(name: str, runs: list[Result]) -> str:
    (trainer, task, steps), (zoo, floor, _) = describe(runs[0].config), TASKS[name]
    mean = fmean(run.score for run in runs)
    cells = [
        f"[{trainer}](../configs/tuned/{name}.yaml)",
        task,
        f"{steps // 1000:,}k",
        " / ".join(number(run.score) for run in runs),
        f"**{number(mean)}**" + (" (missed)" if mean < floor else ""),
        number(zoo),
        number(floor).removesuffix(".0"),
        " / ".join(f"{run.cpu_minutes:.1f}" for run in runs),
    ]
    return f"| {' | '.join(cells)} |"


def draw_curves(results: dict[str, list[Result]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    columns = min(4, len(results))
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(3 * columns, 2.3 * rows), layout="constrained")
    for place, (name, runs) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title("{}, {}".format(*describe(runs[0].config)), fontsize=11)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.axhline(TASKS[name].zoo, color="black", linestyle="--", linewidth=0.8)
        for run in runs:
            axes.plot(*zip(*run.curve, strict=True), linewidth=1.2)
    figure.supxlabel("Steps")
    figure.supylabel("Return in training")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", help=f"all by default: {', '.join(TASKS)}")
    parser.add_argument("--seeds", nargs="+", type=int, help="in place of the reported ones")
    parser.add_argument("--results-dir", type=Path, default=Path("results", "scores"))
    parser.add_argument("--picture", type=Path, help="draw the learning curves into this file")
    options = parser.parse_args()
    if unknown := set(options.tasks) - TASKS.keys():
        parser.error(f"no task is named {min(unknown)}; there are {', '.join(TASKS)}")
    results = {
        name: [
            result_of(name, seed, options.results_dir)
            for seed in options.seeds or TASKS[name].seeds
        ]
        for name in options.tasks or TASKS
    }
    print("| Trainer | Task | Steps | Each seed | Mean | RL Zoo | Floor | CPU minutes |")
    print("|---|---|---|---|---|---|---|---|")
    for name, runs in results.items():
        print(table_row(name, runs))
    if options.picture:
        draw_curves(results, options.picture)


if __name__ == "__main__":
    main()
