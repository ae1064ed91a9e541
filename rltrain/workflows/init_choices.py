"""Choosing a behaviour's trainer and settings from what random play has shown of it.

Every choice follows from a measurement, and none from the name of a task.
"""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from rltrain.config.environment_kinds import kind_of
from rltrain.config.network import NetworkSettings
from rltrain.config.registry import DEFAULT_TRAINER, FEWEST_STEPS_TRAINER, GROUP_TRAINER
from rltrain.environments.survey import Survey
from rltrain.errors import RunError
from rltrain.networks.images import stored_spec
from rltrain.processes.resources import usable_cores
from rltrain.specs import FEW_JOINTS, SMALLEST_PICTURE, BehaviorSpec, ObservationSpec
from rltrain.workflows.demo_flag import CLONING
from rltrain.workflows.init_rewards import has_rare_rewards, novelty_settings

Preference = Literal["steps", "time"]

AGENTS = 8  # playing at once, over all copies, for an on-policy trainer
GRID_AGENTS = 32  # the same on a cheap grid, whose convolution needs a larger batch to be quick
RIVAL_AGENTS = 64  # the same among rivals, of whom only one may act in a step
HORIZON = 64
IMAGE_SIZE = 42  # of a camera's longer side
SMALLEST_GRID = 3  # of the sides that a convolution fits
IMAGE_BATCH, LARGEST_IMAGE_BATCH = 64, 256
REPLAY_BYTES = 2 * 10**9  # the most that a replay buffer's observations are to take
REPLAY_STEPS = 1_000_000
LONG_EPISODE = 200  # steps
KL_FOR_A_JOINT, LEAST_KL = 0.0075, 0.03  # of PPO's `max_kl`
WHY_LESS_NOISE = "many joints at random only shake a body"
NARROW_CRITIC, WIDE_CRITIC = 64, 128  # the first updates in under half of the time
UPDATE_SECONDS = 0.012  # of the small replay learner on one core, without images
# That learner needs about two fifths of the steps with an update for every eight. It is therefore
# quicker once a step of the environment takes this share of an update's time.
BREAK_EVEN, SPARSEST_UPDATES = 1 / 12, 8


class Line(NamedTuple):
    """A value of the config, with the comment to write beside it."""

    value: Any
    comment: str


def without_comments(block: Any) -> Any:
    """A part of a config as plain data, with each `Line` replaced by its value."""
    value = block.value if isinstance(block, Line) else block
    return {k: without_comments(v) for k, v in value.items()} if isinstance(value, dict) else value


def choose_reading(surveys: Mapping[str, Survey], given: Collection[str]) -> dict[str, Line]:
    """The `env_settings` with which the observations mean more, besides those that were `given`."""
    if "wrappers" not in given and any(each.spec.is_raw_atari for each in surveys.values()):
        return {"wrappers": Line(["atari"], "small grey frames, stacked so that they show motion")}
    if "uint8_observations" not in given and any(each.has_codes for each in surveys.values()):
        return {"uint8_observations": Line("codes", "its bytes are too small to be pixels")}
    return {}


def choose_copies(
    env: str | None, surveys: Mapping[str, Survey], prefer: Preference | None
) -> Line | None:
    """`num_envs`, if it is to be more than 1. More agents only delay what replay learns."""
    kind = kind_of(env)
    if not kind.has_copies or (prefer == "steps" and not any(x.grouped for x in surveys.values())):
        return None
    if kind.is_program:
        return Line(min(usable_cores(), AGENTS), "copies of the build; about one for each core")
    spec = next(iter(surveys.values())).spec
    if kind.has_spaces and (spec.is_vector or not spec.has_spaces):
        return None  # it holds its own copies
    crowd = min(each.crowd for each in surveys.values())
    agents = GRID_AGENTS if all(map(_is_cheap_grid, surveys.values())) else AGENTS
    if len({team for found in surveys.values() for team in found.teams}) > 1:
        agents = RIVAL_AGENTS
    return Line(math.ceil(agents / crowd), "copies that play at once")


def choose_behavior(
    env: str | None,
    found: Survey,
    copies: int,
    prefer: Preference | None,
    *,
    memory: bool,
    has_rivals: bool = False,
    hindsight: bool = False,  # it is a goal task, on which that works
    demo: Path | None = None,
) -> dict[str, Any]:
    """One entry of `behaviors`."""
    step = found.seconds_per_step / min(copies, usable_cores())
    may_replay = prefer != "time" and not found.grouped
    update = _measured_update(found) if found.has_images and may_replay else UPDATE_SECONDS
    agents = found.crowd * copies
    hindsight = hindsight and may_replay and not memory
    reason = _reason_for_replay(found, step, update)
    if hindsight:
        reason = "hindsight needs replay"
    elif _is_long_control_task(found) and not has_rivals:
        reason = "in long episodes of steering, PPO often settles on a poor trick"
    replays = may_replay and bool(prefer == "steps" or reason)
    if found.grouped:
        entry = _on_policy(Line(GROUP_TRAINER, "its agents cooperate in groups"), found, agents)
    elif prefer == "steps":
        why = "needs the fewest steps; --prefer time writes a trainer whose steps cost less"
        steps_per_update = min(2 ** int(math.log2(max(1, agents / 4))), 64)
        entry = _replay(why, found, steps_per_update, WIDE_CRITIC)
    elif reason and replays:
        steps_per_update = max(1, round(2 * update / max(step, 2 * update / SPARSEST_UPDATES)))
        is_cheap = step < BREAK_EVEN * update and not found.has_images
        entry = _replay(reason, found, steps_per_update, NARROW_CRITIC if is_cheap else WIDE_CRITIC)
    else:
        takes = _step_time(step)
        why = f"{takes}; {FEWEST_STEPS_TRAINER} (--prefer steps) needs fewer, but computes more"
        entry = _on_policy(Line(DEFAULT_TRAINER, why), found, agents)

    # A thread pays if both sides have work, and if the game's is not done in the trainer's Python.
    learning_is_slow = replays or found.has_images
    game_is_slow = kind_of(env).is_program and step > BREAK_EVEN * UPDATE_SECONDS
    if learning_is_slow and game_is_slow and usable_cores() > 1:
        entry["threaded"] = Line(True, "the game plays on during updates")
    entry["network_settings"] |= _image_settings(found.spec)
    if replays and found.has_images:
        # A quick machine affords a larger batch, in the time of an update without images.
        doublings = max(0, int(math.log2(UPDATE_SECONDS / update)))
        batch_size = min(IMAGE_BATCH * 2**doublings, LARGEST_IMAGE_BATCH)
        took = f"an update on {IMAGE_BATCH} steps takes {1000 * update:.0f} ms here"
        entry["hyperparameters"]["batch_size"] = Line(batch_size, took)
    if memory:
        entry["network_settings"]["memory"] = Line(
            {"sequence_length": 16}, "raise the length if it must recall what is further back"
        )
    if hindsight:
        entry["hyperparameters"].pop("n_step", None)
        entry["hyperparameters"]["hindsight"] = Line({}, "a missed goal teaches the one it reached")
    if demo and replays:
        recordings = {"demo_path": demo.as_posix()}
        entry["hyperparameters"]["demonstrations"] = Line(recordings, "half of each batch")
    elif demo:
        cloning = {"demo_path": demo.as_posix(), **CLONING}
        entry["behavioral_cloning"] = Line(cloning, "copies the recordings, less and less")
        if not found.has_images:  # rewards come from the start, so larger updates pay
            rate = Line(2e-3, "lower it if the reward swings")
            entry["hyperparameters"] |= {"num_epoch": 4, "learning_rate": rate}
    entry["reward_signals"] = _signals(found, explores=not hindsight and has_rare_rewards(found))
    entry["max_steps"] = Line("auto", "trains until the score has stopped rising")
    return entry


def _reason_for_replay(found: Survey, step: float, update: float) -> str | None:
    """Why the cost of its steps should make replay quicker than PPO, if it should."""
    if found.has_camera and not found.spec.actions.continuous_size:
        return "with a camera, PPO computes as much for each step, and needs far more"
    # Critics are slow to learn how a continuous action and a picture go together.
    if step > (1 if found.has_camera else BREAK_EVEN) * update:
        return f"{_step_time(step)}, so it pays to need fewer"
    return None


def _is_long_control_task(found: Survey) -> bool:
    """Whether random play is paid for its continuous actions in long episodes.

    On a swing-up or a biped that can crouch, PPO needs 5 to 20 times the steps of replay. Where
    random play soon fails, as when it drops a ball or trips, it needs under 3 times as many.
    """
    actions = found.spec.actions
    steers = not (actions.branches or found.has_images) and found.pays_on_the_way
    falls = _has_many_joints(found) and found.can_terminate
    return steers and found.usual_length >= LONG_EPISODE and not (falls or has_rare_rewards(found))


def _has_many_joints(found: Survey) -> bool:
    return found.spec.actions.continuous_size > FEW_JOINTS


def _step_time(seconds: float) -> str:
    return f"the environment takes {1000 * seconds:.2g} ms for each agent's step"


def rollout_sizes(found: Survey, agents: int, episode_length: float = HORIZON) -> dict[str, Any]:
    """The `batch_size` and `buffer_size` of an on-policy trainer."""
    wanted = 2 ** math.ceil(math.log2(agents * min(HORIZON, episode_length)))
    buffer_size = max(2048 if _has_many_joints(found) else 1024, wanted)
    return {
        "batch_size": buffer_size // 8,
        "buffer_size": Line(buffer_size, "steps gathered for each round of updates"),
    }


def _on_policy(trainer: Line, found: Survey, agents: int) -> dict[str, Any]:
    sizes = rollout_sizes(found, agents)
    hyper: dict[str, Any] = {}
    if joints := found.spec.actions.continuous_size:
        most = max(LEAST_KL, round(KL_FOR_A_JOINT * joints, 3))
        hyper["max_kl"] = Line(most, "slows learning as the actions grow precise")
    if is_ragdoll := _has_many_joints(found):
        hyper |= {"lambd": 0.9, "initial_std": Line(0.8, WHY_LESS_NOISE)}
    learning_rate = 3e-4 if found.has_camera else 1e-3
    return {
        "trainer_type": trainer,
        "hyperparameters": {
            **sizes,
            "num_epoch": 3 if found.has_images else 6,
            "learning_rate": Line(learning_rate, "lower it if the reward swings"),
            "max_grad_norm": 0.5,
            "normalize_values": Line(True, "so that the size of rewards does not matter"),
            **hyper,
        },
        # With few actions, PPO learns sooner if rare features stand out.
        "network_settings": {"hidden_units": 128} | _normalizing(found.spec, sparse=is_ragdoll),
        "summary_freq": 10 * sizes["buffer_size"].value,
    }


def _replay(why: str, found: Survey, steps_per_update: int, critic_width: int) -> dict[str, Any]:
    network = NetworkSettings(image_size=_image_size(found.spec))
    stored = stored_spec(found.spec, network).observations
    row = sum(math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in stored)
    row //= found.spec.stacked_frames
    warm_up = min(max(500, int(round(20 * fmean(found.lengths or [1000]), -2))), 5000)
    hyper: dict[str, Any] = {
        "steps_per_update": Line(
            steps_per_update, "lower it to need fewer steps, and more computing"
        ),
        "buffer_init_steps": Line(warm_up, "steps of exploring before the first update"),
        "buffer_size": min(max(10_000, REPLAY_BYTES // max(1, row) // 1000 * 1000), REPLAY_STEPS),
    }
    if not found.spec.actions.continuous_size:
        hyper["n_step"] = Line(5, "how many steps back an update carries a reward")
    if found.spec.actions.branches:
        share = 0.2 if found.has_camera else 0.3
        hyper["branch_entropy"] = Line(share, "how random the choices stay; raise it to explore")
    if _has_many_joints(found):
        hyper["initial_std"] = Line(0.3, WHY_LESS_NOISE)
    return {
        "trainer_type": Line(FEWEST_STEPS_TRAINER, why),
        "hyperparameters": hyper,
        "network_settings": _replay_network(critic_width) | _normalizing(found.spec, sparse=True),
        "summary_freq": max(2000, 1000 * steps_per_update),
    }


def _replay_network(critic_width: int) -> dict[str, Any]:
    blocks = 1 if (cores := usable_cores()) <= 4 else 2
    return {
        "hidden_units": 64,
        "num_layers": Line(blocks, f"each is a block of two layers; chosen for {cores} cores"),
        "activation": "relu",
        "critic_settings": {"hidden_units": critic_width},
    }


def _is_cheap_grid(found: Survey) -> bool:
    is_cheap = found.seconds_per_step < BREAK_EVEN * UPDATE_SECONDS
    return is_cheap and found.has_images and not found.has_camera


def _normalizing(spec: BehaviorSpec, *, sparse: bool) -> dict[str, Line]:
    if not any(len(each.shape) == 1 for each in spec.observations):
        return {}
    settings = {"normalize": Line(True, "brings observations of any size to about 1")}
    if sparse:
        settings["sparse_features"] = Line(True, "without blowing up those that seldom move")
    return settings


def _image_encoder(spec: BehaviorSpec) -> dict[str, Line]:
    """The setting that every network needs which sees the images, if there are any."""
    if not (sides := [min(x.shape[1:]) for x in spec.observations if len(x.shape) == 3]):
        return {}
    encoder = "compact" if min(sides) >= SMALLEST_GRID else "fully_connected"
    return {"vis_encode_type": Line(encoder, "a small encoder, which suits a CPU")}


def _image_settings(spec: BehaviorSpec) -> dict[str, Any]:
    """How the policy and its critics read the images, if there are any."""
    if not (settings := dict[str, Any](_image_encoder(spec))):
        return {}
    if size := _image_size(spec):
        settings["image_size"] = Line(size, "raise it if small or distant things matter")
    return settings | {"shared_encoder": True}


def _image_size(spec: BehaviorSpec) -> int | None:
    """`image_size`, if any image is to be averaged down."""
    images = [each for each in spec.observations if len(each.shape) == 3]
    size = max([IMAGE_SIZE, *map(_least_size, images)])
    return size if any(max(each.shape[1:]) > size for each in images) else None


def _least_size(image: ObservationSpec) -> int:
    """The least `image_size` that leaves a grid whole, and a camera's picture a picture."""
    shorter, longer = sorted(image.shape[1:])
    return math.ceil(longer / (shorter // SMALLEST_PICTURE)) if image.is_camera else longer


def _measured_update(found: Survey) -> float:
    """The seconds of the replay learner's update, on a batch of `IMAGE_BATCH` steps."""
    from rltrain.workflows.update_time import seconds_per_update  # which imports torch

    network = _replay_network(WIDE_CRITIC) | _image_settings(found.spec)
    entry = {
        "trainer_type": FEWEST_STEPS_TRAINER,
        "hyperparameters": {"batch_size": IMAGE_BATCH, "buffer_init_steps": 0},
        "network_settings": without_comments(network),
    }
    return seconds_per_update(found.spec, entry)


def _signals(found: Survey, explores: bool) -> dict[str, Any]:
    if not all(map(math.isfinite, found.rewards)):
        raise RunError("The environment sent NaN or infinity as a reward.")
    # XQC's rule: look ahead for a fifth of the time limit. Rare and final rewards need longer.
    registered = found.spec.time_limit if found.pays_on_the_way else None
    limit = None if explores else found.time_limit or registered
    ahead = min(max(20, (limit or 1000) // 5), 100)
    gamma = Line(round(1 - 1 / ahead, 3), f"rewards count for about {ahead} steps ahead")
    signals: dict[str, Any] = {"extrinsic": {"gamma": gamma}}
    if explores:
        novelty = novelty_settings(found)
        signals["novelty"] = Line(novelty, "rewards are rare, so it is paid for exploring")
    return signals
