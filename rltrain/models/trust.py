"""Whether a stored file may make rltrain import a module, or read an environment variable.

It may if the user names it, or if the file belongs to a run that this user trained with it. Nothing
in a run's folder can prove that, since whoever sends a folder chooses its content. So training
leaves records in the user's own folder: an empty file for each thing that the run uses, whose name
is made from that and the run's identity. They hold wherever the run is moved.
"""

import hashlib
import logging
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import click

from rltrain.config.environment_kinds import named_module
from rltrain.config.loading import to_plain
from rltrain.config.opponents import functions_among
from rltrain.config.references import Reference
from rltrain.config.settings import RunSettings
from rltrain.config.variables import PLACEHOLDER
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)


def modules_of(references: Iterable[Reference]) -> set[str]:
    return {each.module for each in references if each.module}


def modules_named_by(settings: RunSettings) -> set[str]:
    """The modules of the environment, the wrappers, the networks, the opponents and callbacks."""
    references = [*settings.env_settings.wrappers, *settings.callbacks]
    for entry in settings.entries:
        references += entry.own_networks
        if entry.self_play:
            references += functions_among(entry.self_play.opponents)
        if entry.evaluation:
            references += entry.evaluation.wrappers or ()
    module = named_module(settings.env_settings.env)
    return modules_of(references) | ({module} if module else set())


def variables_named_by(settings: Any) -> set[str]:
    return {name for escape, name in PLACEHOLDER.findall(repr(to_plain(settings))) if not escape}


def remember_own_run(identity: str, settings: RunSettings) -> None:
    """Record that this user trains the run with what these settings name."""
    try:
        for kind, names in _uses(settings).items():
            for record in (_record(identity, kind, name) for name in names):
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()
    except OSError as error:
        logger.info(
            "Cannot record that this run is yours (%s), so its models will need --import for any "
            "code of yours. RLTRAIN_HOME may name another folder for such records.",
            error,
        )


def is_own_run(path: Path, settings: RunSettings) -> bool:
    """Whether this user trained the run at `path` with everything that these settings name."""
    return all(_recorded(path, kind, names) == names for kind, names in _uses(settings).items())


def allowed_variables(path: Path, settings: Any, allowed: Collection[str]) -> set[str]:
    """The variables that settings from the file or run at `path` may read."""
    return {*allowed, *_recorded(path, "variable", variables_named_by(settings) - {*allowed})}


def require_consent(path: Path, modules: Iterable[str], imports: Collection[str]) -> None:
    """Refuse the file or run at `path`, unless it may import each of the `modules`."""
    needed = {*modules} - {*imports}
    if unnamed := sorted(needed - _recorded(path, "module", needed)):
        flags = " ".join(f"--import {module}" for module in unnamed)
        raise UsageError(
            f"{path} needs code from {', '.join(unnamed)}. A saved model does not get to choose "
            "code to run, unless it lies in a run that is on record as yours. If you trust that "
            f"code, add {flags} (from Python, imports={unnamed})."
        )


def _uses(settings: RunSettings) -> dict[str, set[str]]:
    return {
        "environment": {str(settings.env_settings.env)},  # which may be a program to start
        "module": modules_named_by(settings),
        "variable": variables_named_by(settings),
    }


def _recorded(path: Path, kind: str, names: set[str]) -> set[str]:
    """Those of the names with which this user trained the run that lists `path`."""
    if not names:
        return names
    from rltrain.outputs.manifest import read_manifest, run_of  # imports torch

    manifest = read_manifest(run) if (run := run_of(path)) else None
    if not (manifest and manifest.identity):
        return set()
    return {name for name in names if os.access(_record(manifest.identity, kind, name), os.F_OK)}


def _record(identity: str, kind: str, name: str) -> Path:
    home = os.environ.get("RLTRAIN_HOME") or click.get_app_dir("rltrain")
    digest = hashlib.sha256(ascii((identity, kind, name)).encode()).hexdigest()
    return Path(home, "own_runs", digest)
