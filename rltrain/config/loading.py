"""Loading settings from a config of any ML-Agents release, and turning them into plain data."""

import itertools
import random
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.combinations import check_combinations
from rltrain.config.environment_kinds import looks_like_environment
from rltrain.config.findings import Findings
from rltrain.config.legacy.upgrade import upgrade
from rltrain.config.nodes import Node
from rltrain.config.overrides import apply_overrides
from rltrain.config.parameters import SAMPLERS, Lesson, ParameterSettings
from rltrain.config.references import Reference
from rltrain.config.settings import RunSettings
from rltrain.config.settings_reader import SettingsReader
from rltrain.config.variables import Template, with_variables
from rltrain.config.yaml_text import format_yaml, read_file
from rltrain.errors import UsageError

Source = str | Path | Mapping[str, Any] | None

_SAMPLER_NAMES = {kind: name for name, kind in SAMPLERS.items()}


def load_settings(
    source: Source,
    *,
    overrides: Mapping[str, Any] | None = None,
    curriculum: str | Path | None = None,
    sampler: str | Path | None = None,
    allowed_variables: Collection[str] | None = None,
) -> RunSettings:
    """Read a file or its data, raising one `UsageError` that lists everything wrong with it.

    `overrides` maps dotted paths, in today's layout, to values that replace the file's.
    `behaviors.*.` reaches every behaviour, and `default_settings`. Settings that someone else wrote
    may read only the `allowed_variables`; None allows all.
    """
    findings = Findings()
    settings, _ = read_settings(source, overrides or {}, curriculum, sampler, findings)
    findings.log_remarks()
    findings.raise_errors()
    return with_variables(settings, allowed_variables)


def convert_config(
    source: Source, *, curriculum: str | Path | None = None, sampler: str | Path | None = None
) -> str:
    """Return the config as YAML in the current format, without filling in defaults."""
    findings = Findings()
    _, tidy_tree = read_settings(source, {}, curriculum, sampler, findings, conceal=False)
    findings.log_remarks()
    findings.raise_errors()
    return format_yaml(tidy_tree.plain())


def read_settings(
    source: Source,
    overrides: Mapping[str, Any],
    curriculum: str | Path | None,
    sampler: str | Path | None,
    findings: Findings,
    *,
    conceal: bool = True,
) -> tuple[RunSettings, Node]:
    """Return the settings, and the config's tree in the current format.

    Errors go to `findings` and are not raised. A setting with an error holds its default.
    No variable is read. Only a copy of the user's own file may do without `conceal`, which puts
    placeholders for credentials.
    """
    reader = SettingsReader(findings)
    if not conceal:
        reader.concealer = None
    if source is None:
        source = {"default_settings": {}}
    if isinstance(source, Mapping):
        root = Node(None, "settings").holding(source)
    elif looks_like_environment(str(source)):
        raise UsageError(f"{source} is an environment, and not a config. Put --env before it.")
    else:
        root = read_file(source, findings)
        # ML-Agents saves the flag with a run's settings, where it would wipe that very run.
        force = root.at("checkpoint_settings").entries.pop("force", None)
        if force and reader.read_or(force, bool | None, None):
            findings.note(force, "ignored; only --force replaces a run")
    upgrade(root, curriculum, sampler, reader)
    root = apply_overrides(root, overrides, findings)
    settings = reader.read(root, RunSettings)
    check_combinations(settings, root, findings)
    return _choose_start(settings, overrides, root, findings), root


def _choose_start(
    settings: RunSettings, overrides: Mapping[str, Any], root: Node, findings: Findings
) -> RunSettings:
    """Of resume and initialize_from, an override wins over the file, and resume wins a tie."""
    start = settings.checkpoint_settings
    if not (start.resume and start.initialize_from):
        return settings
    typed = {
        key for key in ("resume", "initialize_from") if f"checkpoint_settings.{key}" in overrides
    }
    if typed == {"initialize_from"}:
        start = attrs.evolve(start, resume=False)
        ignored, reason = "resume", "the typed initialize_from starts the run anew"
    else:
        start = attrs.evolve(start, initialize_from=None)
        ignored, reason = "initialize_from", "the run resumes from its own checkpoint"
    findings.note(root.at("checkpoint_settings", ignored), f"not used, since {reason}")
    return attrs.evolve(settings, checkpoint_settings=start)


def with_seeds(settings: RunSettings) -> RunSettings:
    """Replace every seed of -1: the run's by a draw, the samplers' by counting on from it."""
    seed = settings.env_settings.seed
    if seed == -1:
        seed = random.SystemRandom().randrange(10_000)
    seeds = itertools.count(seed)

    def seeded(lesson: Lesson) -> Lesson:
        if lesson.value.seed != -1:
            return lesson
        return attrs.evolve(lesson, value=attrs.evolve(lesson.value, seed=next(seeds) % 2**31))

    return attrs.evolve(
        settings.with_env(seed=seed),
        environment_parameters={
            name: ParameterSettings(curriculum=tuple(map(seeded, parameter.curriculum)))
            for name, parameter in settings.environment_parameters.items()
        },
    )


def to_plain(settings: Any) -> Any:
    """Any settings object as dicts, lists and scalars, laid out as in a file, to store or show."""
    return _laid_out(settings, str)


def to_source(settings: Any) -> Any:
    """As `to_plain`, but to load again at once: its placeholders still carry their values."""
    return _laid_out(settings, lambda template: template)


def _laid_out(settings: Any, of_template: Callable[[Template], str]) -> Any:
    if isinstance(settings, Template):
        return of_template(settings)
    if isinstance(settings, Mapping):
        return {key: _laid_out(value, of_template) for key, value in settings.items()}
    if isinstance(settings, tuple | list):
        return [_laid_out(item, of_template) for item in settings]
    if isinstance(settings, Reference):
        keywords = _laid_out(settings.keywords, of_template)
        return {settings.name: keywords} if keywords else settings.name
    if not attrs.has(type(settings)):
        return settings
    plain = _laid_out(attrs.asdict(settings, recurse=False), of_template)
    if type(settings) in _SAMPLER_NAMES:
        return {"sampler_type": _SAMPLER_NAMES[type(settings)], "sampler_parameters": plain}
    if isinstance(settings, RunSettings) and not settings.environment_parameters:
        plain["environment_parameters"] = None  # as ML-Agents writes it
    return plain


def dump_yaml(settings: RunSettings) -> str:
    """Every setting written out, as a file that loads back to equal settings."""
    return format_yaml(to_plain(settings))


def behavior_from_plain(plain: Mapping[str, Any]) -> BehaviorSettings:
    return _from_plain(plain, BehaviorSettings)


def settings_from_plain(plain: Mapping[str, Any]) -> RunSettings:
    return _from_plain(plain, RunSettings)


def _from_plain(plain: Mapping[str, Any], kind: type) -> Any:
    findings = Findings()
    settings = SettingsReader(findings).read_or(
        Node(None, "saved settings").holding(plain), kind, None
    )
    findings.raise_errors()
    return settings
