"""The flags of `mlagents-learn`, read as that command reads them."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import click

from rltrain.cli.options import TEXT_OR_PATH
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.network import NetworkSettings
from rltrain.config.nodes import Node
from rltrain.config.overrides import EVERY_BEHAVIOR
from rltrain.config.registry import REGISTRY
from rltrain.config.settings import EnvSettings, RunSettings, TorchSettings

logger = logging.getLogger(__name__)

# The setting behind each flag, by the flag's name with underscores.
_PATHS = {
    name: f"{block}.{name}"
    for block, names in {
        "env_settings": "env env_args num_envs num_workers cluster num_areas seed base_port "
        "editor_port timeout_wait max_lifetime_restarts "
        "restarts_rate_limit_n restarts_rate_limit_period_s",
        "checkpoint_settings": "run_id results_dir resume force initialize_from inference",
        "engine_settings": "width height quality_level time_scale target_frame_rate "
        "capture_frame_rate no_graphics no_graphics_monitor",
    }.items()
    for name in names.split()
} | {
    "torch_device": "torch_settings.device",
    "deterministic": f"{EVERY_BEHAVIOR}network_settings.deterministic",
}

_HELP = {
    "env": "gym:ID, pettingzoo:MODULE, builtin:NAME or the path of a Unity build. "
    "Without it, the Unity Editor.",
    "env_args": "Pass the rest of the line to the Unity build.",
    "force": "Start anew although the run's folder exists.",
    "torch_device": "A torch device, such as cpu or cuda:0.",
    "deterministic": "Take the likeliest action in place of sampling, in every behaviour.",
}

_IGNORED_FLAGS = {
    "--train": "training is the default",
    "--torch": "PyTorch is always used",
    "--tensorflow": "PyTorch is always used",
}

_REMOVED_FLAGS = {
    "--lesson": "--resume restores the lesson",
    "--save-freq": "use --set 'behaviors.*.checkpoint_interval=N'",
    "--keep-checkpoints": "use --set 'behaviors.*.keep_checkpoints=N'",
    "--slow": "use --time-scale 1 --capture-frame-rate 0",
    "--worker-id": "use --base-port",
    "--cpu": "use --torch-device cpu",
    "--num-runs": "use --seeds 1,2,3",
    "--multi-gpu": "a run uses one device, which --torch-device chooses",
    "--docker-target-name": "give --env and --results-dir as paths inside the container",
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _setting_named(flag: str) -> str | None:
    """The path of the setting that someone means who types its name as a flag."""
    blocks: dict[str, type] = {
        EVERY_BEHAVIOR: BehaviorSettings,
        f"{EVERY_BEHAVIOR}network_settings.": NetworkSettings,
        "env_settings.": EnvSettings,
        "torch_settings.": TorchSettings,
    }
    kinds = [
        *blocks.items(),
        *((f"{EVERY_BEHAVIOR}hyperparameters.", row.settings) for row in REGISTRY.values()),
    ]
    name = flag.removeprefix("--").replace("-", "_")
    return next((path + name for path, kind in kinds if name in attrs.fields_dict(kind)), None)


def _options() -> Iterator[click.Option]:
    for name, path in _PATHS.items():
        block = attrs.fields_dict(RunSettings)[path.partition(".")[0]].type
        field = attrs.fields_dict(block).get(name) if block and attrs.has(block) else None
        meaning = _HELP[name] if name in _HELP or not field else field.metadata["meaning"]
        if name == "deterministic" or (field and field.type is bool):
            yield click.Option([_flag(name)], is_flag=True, help=meaning)
        else:
            # Values stay text here: the settings' reader converts and checks them.
            default = f"  [default: {field.default}]" if field and field.default else ""
            metavar = "N" if field and field.type in (int, float) else "TEXT"
            many = name == "env_args"
            kind = TEXT_OR_PATH if name in ("env", "results_dir") else None
            yield click.Option(
                [_flag(name)], type=kind, metavar=metavar, multiple=many, help=meaning + default
            )


def overrides_from(flags: Mapping[str, Any]) -> dict[str, Node]:
    """Turn the flags that were typed into overrides, whose errors will name the flag."""
    return {
        _PATHS[name]: Node(None, _flag(name)).holding(value)
        for name, value in flags.items()
        if value not in (None, False, ())
    }


class LearnCommand(click.Command):
    """A command that takes the flags of `mlagents-learn`.

    As in argparse, any unambiguous prefix of a flag is accepted.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params = [*_options(), *self.params]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # a shell is completing, and wants neither warnings nor errors
            return super().parse_args(ctx, args)
        options = {flag: param for param in self.get_params(ctx) for flag in param.opts}
        words, spelt = iter(args), []
        for word in words:
            typed, equals, value = word.partition("=")
            if word == "--":
                spelt += [word, *words]
            elif not typed.startswith("--"):
                spelt.append(word)
            elif (
                flag := self._complete(typed, [*options, *_IGNORED_FLAGS, "--load"], ctx)
            ) in _IGNORED_FLAGS:
                logger.warning("%s has no effect: %s.", flag, _IGNORED_FLAGS[flag])
            elif flag == "--load":
                logger.warning("--load is now --resume, and is read as that.")
                spelt.append("--resume")
            elif flag == "--env-args":
                spelt += [f"{flag}={rest}" for rest in [*([value] if equals else []), *words]]
            else:
                spelt.append(flag + equals + value)
        return super().parse_args(ctx, spelt)

    @staticmethod
    def _complete(typed: str, flags: list[str], ctx: click.Context) -> str:
        if typed in _REMOVED_FLAGS:
            raise click.UsageError(f"{typed} is gone; {_REMOVED_FLAGS[typed]}.", ctx)
        matches = sorted(flag for flag in flags if flag.startswith(typed))
        if not matches and (path := _setting_named(typed)):
            raise click.UsageError(f"{typed} is a setting; use --set '{path}=VALUE'.", ctx)
        if not all(flag.startswith(matches[0]) for flag in matches):  # --see means --seed
            raise click.UsageError(f"{typed} could be {' or '.join(matches)}.", ctx)
        return matches[0] if matches else typed
