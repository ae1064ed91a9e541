"""What `init` writes for teams that compete, on top of what it writes for any behaviour."""

from collections.abc import Collection
from statistics import fmean
from typing import Any

import numpy as np

from rltrain.config.registry import DEFAULT_TRAINER, GROUP_TRAINER
from rltrain.environments.survey import Survey
from rltrain.workflows.init_choices import Line, rollout_sizes, without_comments

LIVE_SHARE = 0.8  # of the games, in which the live policy plays all seats
GAMES_IN_A_ROUND, FEWEST_ROUND_STEPS = 10, 200
SNAPSHOT_SPACING = 20  # times `swap_steps`, in which about two opponents get to play
SHORT_GAME = 20  # steps
LEAST_BETA, MOST_BETA = 0.002, 0.3
COOPERATION = 0.5  # the correlation of returns, above which teams are taken to work together


def has_rivals(surveys: Collection[Survey]) -> bool:
    """Whether there are several teams, unless they are unlike and do well or badly together."""
    if len({team for found in surveys for team in found.teams}) < 2:
        return False
    if any(len(found.teams) > 1 for found in surveys):
        return True
    by_game = [found.returns[:: found.crowd] for found in surveys]
    returns = np.array([each[: min(map(len, by_game))] for each in by_game])
    if returns.shape[1] < 3 or not returns.std(1).all():
        return True
    return bool(np.corrcoef(returns).min() < COOPERATION)


def add_self_play(entry: dict[str, Any], found: Survey, copies: int) -> None:
    """Make a behaviour's entry learn by self-play."""
    length = fmean(found.lengths or [max(1, found.longest)])
    swap_steps = max(FEWEST_ROUND_STEPS, int(round(GAMES_IN_A_ROUND * length, -2)))
    rules = {
        "simultaneous": Line(True, "all teams learn at once"),
        "play_against_latest_model_ratio": Line(LIVE_SHARE, "other games have an earlier policy"),
        "swap_steps": swap_steps,
        "save_steps": SNAPSHOT_SPACING * swap_steps,
    }
    entry["self_play"] = Line(rules, "its teams are rivals: watch the rating, not the reward")
    trainer = without_comments(entry["trainer_type"])
    if trainer == GROUP_TRAINER and not found.outlives:
        why = f"no member left its group early, for which {GROUP_TRAINER} would pay"
        entry["trainer_type"] = Line(DEFAULT_TRAINER, why)
    if trainer in (DEFAULT_TRAINER, GROUP_TRAINER):
        entry["hyperparameters"] |= _on_policy_settings(found, length, found.crowd * copies)
        if length > SHORT_GAME:
            entry["network_settings"] |= {"activation": "relu", "layer_norm": True}
    if length > SHORT_GAME and len(set(found.usual_rewards.tolist())) <= 1:
        prize = max(map(abs, found.returns), default=0) or 1
        novelty = {"strength": float(f"{0.6 * prize / length:.1g}")}
        entry["reward_signals"] = {
            "extrinsic": {"gamma": Line(0.99, "rewards count for about 100 steps ahead")},
            "novelty": Line(novelty, "only a game's end is paid, so this keeps its players moving"),
        }


def _on_policy_settings(found: Survey, length: float, agents: int) -> dict[str, Any]:
    settings = rollout_sizes(found, agents, length) | {"num_epoch": 3}
    if not found.spec.actions.continuous_size:
        # The fewer choices a game has, the more each decides, and the more entropy must outweigh.
        beta = min(max(LEAST_BETA, 2 / length**1.5), MOST_BETA)
        settings["beta"] = Line(float(f"{beta:.1g}"), "keeps odd moves in play, to learn answers")
        settings["beta_schedule"] = "constant"  # without it, the last updates find no stable mix
    if length <= SHORT_GAME and not found.has_camera:
        settings["learning_rate"] = Line(3e-3, "lower it if the rating swings")
    return settings
