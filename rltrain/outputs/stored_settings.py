"""What a run stores of how it was started: configuration.yaml, and run_logs/launch.json."""

import json
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import attrs
import cattrs
from attrs import Factory, frozen

from rltrain import formats
from rltrain.config.findings import Findings
from rltrain.config.loading import dump_yaml, read_settings, to_plain
from rltrain.config.settings import RunSettings
from rltrain.errors import UsageError
from rltrain.outputs.files import retry, write_bytes, write_json
from rltrain.outputs.folder import RunFolder

HEADING = "# Written by rltrain "  # and its version, on the first line of configuration.yaml


@frozen(kw_only=True)
class LaunchInputs:
    """What the user gave a launch. A resume lays the same overrides and files over the config."""

    overrides: dict[str, str] = Factory(dict)  # YAML by dotted path, in order, as in `--set`
    config: str = ""  # the file's own settings as YAML, to tell which have been edited since
    curriculum: str | None = None
    sampler: str | None = None


def write_settings(folder: RunFolder, settings: RunSettings, launch: LaunchInputs | None) -> None:
    """Store the settings as a config that repeats the run under another id, and the inputs."""
    start = settings.checkpoint_settings
    origin = initialized_from(folder) if start.resume else start.initialize_from
    start = attrs.evolve(start, resume=False, force=False, initialize_from=origin)
    text = dump_yaml(attrs.evolve(settings, checkpoint_settings=start))
    write_bytes(folder.configuration, f"{HEADING}{version('rltrain')}\n{text}".encode())
    if launch:
        write_json(folder.launch, formats.LAUNCH.stamped(to_plain(launch)))


def read_launch_inputs(folder: RunFolder) -> LaunchInputs:
    """The inputs of the run's latest launch. They are empty for a run that stored none."""
    path = folder.launch
    try:
        content = formats.LAUNCH.upgraded(json.loads(retry(path.read_bytes)), path)
        return cattrs.structure(content, LaunchInputs)
    except (FileNotFoundError, NotADirectoryError):
        return LaunchInputs()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (KeyError, TypeError, ValueError, RecursionError, ExceptionGroup) as error:
        raise UsageError(
            f"{path} is damaged, so the run's earlier flags are unknown. Delete it, and resume "
            f"with {folder.shown(folder.configuration)} as the config."
        ) from error


def refuse_newer_config(path: Path) -> None:
    """Raise `NewerFormat` if a later release saved this config, or the run in which it lies."""
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        line, ours = file.readline(100).strip(), version("rltrain")
        if line.startswith(HEADING) and _numbers(theirs := line[len(HEADING) :]) > _numbers(ours):
            raise formats.NewerFormat(
                f"{path} was written by a newer rltrain, {theirs}, and this is {ours}. "
                "Upgrade to read it."
            )
    if path.name == (folder := RunFolder(path.parent)).configuration.name:
        with suppress(OSError, KeyError, TypeError, ValueError):  # damage is reported elsewhere
            formats.MANIFEST.upgraded(json.loads(folder.manifest.read_bytes()), folder.manifest)


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]


def initialized_from(folder: RunFolder) -> str | None:
    """The id of the run from whose weights this one began."""
    try:
        first = {"checkpoint_settings.resume": False}  # ML-Agents saves that flag too
        saved, _ = read_settings(folder.configuration, first, None, None, Findings())
    except UsageError:
        return None
    return saved.checkpoint_settings.initialize_from
