"""A first config for an environment, from a short spell of random play."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml

from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import load_settings, to_plain
from rltrain.config.names import check_folder_name
from rltrain.config.registry import DEFAULT_TRAINER, FEWEST_STEPS_TRAINER, GROUP_TRAINER
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import format_yaml
from rltrain.environments.manager import open_environment
from rltrain.environments.survey import Survey, never_varies, survey
from rltrain.errors import RunError, UsageError
from rltrain.processes.resources import usable_cores
from rltrain.specs import MOST_ACTIONS, MOST_OBSERVED, BehaviorSpec

logger = logging.getLogger(__name__)

CARRIED = ("env_settings", "engine_settings")  # from the command line into the config
AGENTS = 8  # playing at once, over all copies
HORIZON = 64
ENCODERS = {"nature_cnn": 64, "simple": 20, "fully_connected": 1}  # from which side each is best


class Line(NamedTuple):
    value: Any
    comment: str


def first_config(overrides: Mapping[str, Any]) -> str:
    """As YAML with comments."""
    if others := [path for path in overrides if path.partition(".")[0] not in CARRIED]:
        raise UsageError(f"init takes only {' and '.join(CARRIED)}. Put {others[0]} in the file.")
    settings = load_settings({"default_settings": {}}, overrides=overrides)
    surveys = _try_out(settings)
    config: dict[str, Any] = {block: _given(settings, block) for block in CARRIED}
    for key, line in _environment(settings, surveys).items():
        config["env_settings"].setdefault(key, line)
    copies = config["env_settings"].get("num_envs", 1)
    copies = copies.value if isinstance(copies, Line) else copies
    config["behaviors"] = {name: _behavior(each, copies) for name, each in surveys.items()}
    heading = ["# A place to start. `rltrain check` prints every setting, with the defaults."]
    if not (settings.env_settings.max_episode_steps or all(x.returns for x in surveys.values())):
        # The trial is short, so it cannot tell long episodes from endless ones.
        heading.append(
            "# No episode ended in the trial. If none can, set env_settings.max_episode_steps."
        )
    return "\n".join([*heading, *_lines({k: v for k, v in config.items() if v}), ""])


def _try_out(settings: RunSettings) -> dict[str, Survey]:
    one_copy = settings.with_env(num_envs=1, num_workers=0, seed=max(0, settings.env_settings.seed))
    # An environment may change the working directory, from which the config's path counts.
    with chdir(Path.cwd()), closing(open_environment(one_copy)) as environment:
        surveys = survey(environment)
    if not surveys:
        raise RunError("The environment was closed before any agent had asked for a decision.")
    for name, found in surveys.items():
        if reason := check_folder_name(name):
            raise UsageError(f"The behavior name {reason}. Rename the behavior.")
        if twins := [each for each in surveys if each != name and each.lower() == name.lower()]:
            raise UsageError(
                f"The behaviors {name!r} and {twins[0]!r} would share a folder on Windows and "
                "macOS. Rename one of them."
            )
        spec = found.spec
        if not (spec.actions.is_possible and all(each.is_possible for each in spec.observations)):
            raise UsageError(
                f"{name} has {spec}, but rltrain trains with at most {MOST_ACTIONS:,} actions and "
                f"choices, and {MOST_OBSERVED:,} numbers in a sensor. Make its spaces smaller."
            )
        logger.info(
            "%s has %s. In %d random steps, %d episodes ended.",
            *(name, spec, len(found.rewards), len(found.returns)),
        )
    return surveys


def _given(settings: RunSettings, block: str) -> dict[str, Any]:
    usual, given = (to_plain(getattr(each, block)) for each in (RunSettings(), settings))
    return {key: value for key, value in given.items() if value != usual[key]}


def _environment(settings: RunSettings, surveys: Mapping[str, Survey]) -> dict[str, Line]:
    kind, lines = kind_of(settings.env_settings.env), {}
    if not kind.is_program:
        copies = math.ceil(AGENTS / min(each.crowd for each in surveys.values()))
        lines["num_envs"] = Line(copies, "copies that play at once")
    elif kind.has_copies:
        copies = min(usable_cores(), AGENTS)
        lines["num_envs"] = Line(copies, "copies of the build; about one for each core")
    return lines


def _behavior(found: Survey, copies: int) -> dict[str, Any]:
    sides = [min(each.shape[1:]) for each in found.spec.observations if len(each.shape) == 3]
    buffer_size = max(1024, 2 ** math.ceil(math.log2(found.crowd * copies * HORIZON)))
    entry: dict[str, Any] = {
        "trainer_type": Line(GROUP_TRAINER, "its agents cooperate in groups")
        if found.grouped
        else Line(
            DEFAULT_TRAINER, f"{FEWEST_STEPS_TRAINER} takes fewer steps, and more time for each"
        ),
        "hyperparameters": {
            "batch_size": buffer_size // 8,
            "buffer_size": Line(buffer_size, "steps gathered for each round of updates"),
            "num_epoch": 3 if sides else 6,
            "learning_rate": Line(3e-4 if sides else 1e-3, "lower it if the reward swings"),
        },
        "network_settings": _network(found.spec, min(sides, default=0)),
        "reward_signals": _signals(found, min(sides, default=0)),
    }
    if len(found.teams) > 1:
        entry["self_play"] = Line({}, "its teams are rivals: watch the rating, not the reward")
    small = _is_small(found) and "curiosity" not in entry["reward_signals"]
    max_steps = buffer_size // 1024 * (1_000_000 if sides else 60_000 if small else 300_000)
    entry["max_steps"] = Line(max_steps, "raise it and --resume if the reward still rises")
    entry["summary_freq"] = max(10_000, max_steps // 30 // 1000 * 1000)
    return entry


def _is_small(found: Survey) -> bool:
    """Lone agents that observe fewer than a hundred numbers in a whole episode."""
    inputs = sum(math.prod(each.shape) for each in found.spec.observations)
    alone = len(found.teams) == 1 and not found.grouped
    return alone and inputs * fmean(found.lengths or [math.inf]) < 100


def _network(spec: BehaviorSpec, smallest_side: int) -> dict[str, Any]:
    network: dict[str, Any] = {"hidden_units": 128}
    if any(len(each.shape) == 1 for each in spec.observations):
        network["normalize"] = Line(True, "brings observations of any size to about 1")
    return network | _image_encoder(smallest_side)


def _image_encoder(smallest_side: int) -> dict[str, Line]:
    """The setting that every network needs which sees the images, if there are any."""
    if not smallest_side:
        return {}
    encoder = next(name for name, side in ENCODERS.items() if smallest_side >= side)
    return {"vis_encode_type": Line(encoder, f"for images with a side of {smallest_side}")}


def _signals(found: Survey, smallest_side: int) -> dict[str, Any]:
    extrinsic: dict[str, Any] = {"gamma": Line(0.99, "rewards count for about 100 steps ahead")}
    if not math.isfinite(per_step := fmean(map(abs, found.rewards or [0]))):
        raise RunError("The environment sent NaN or infinity as a reward.")
    value = per_step * min(100, fmean(found.lengths or [100]))
    if value >= 100:
        strength = 10.0 ** -math.floor(math.log10(value / 10))
        extrinsic["strength"] = Line(strength, "its rewards are large, so scale them down")
    signals: dict[str, Any] = {"extrinsic": extrinsic}
    if never_varies(found.returns if len(found.returns) > 1 else found.rewards, found.lengths):
        curiosity: dict[str, Any] = {"strength": 0.02}
        if encoder := _image_encoder(smallest_side):
            curiosity["network_settings"] = encoder
        signals["curiosity"] = Line(curiosity, "random play always earned the same")
    return signals


def _lines(block: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, entry in block.items():
        value, comment = entry if isinstance(entry, Line) else (entry, "")
        nested = isinstance(value, dict) and value
        line = f"{indent}{_inline(key)}:" + ("" if nested else f" {_inline(value)}")
        yield f"{line}  # {comment}" if comment else line
        if nested:
            yield from _lines(value, indent + "  ")


def _inline(value: Any) -> str:
    """On one line. Text that any version of YAML might take for something else is quoted."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)}: {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    plain = format_yaml(value).partition("\n")[0]
    if isinstance(value, str) and not (
        plain == value and re.fullmatch(r"[A-Za-z][\w:./-]*", value)
    ):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()
    return plain
