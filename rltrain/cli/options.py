"""Options that several commands share."""

from pathlib import Path

import click

from rltrain.config.findings import Findings
from rltrain.config.nodes import Node
from rltrain.config.yaml_text import parse
from rltrain.errors import UsageError
from rltrain.logs import show_logs

PATH = click.Path(path_type=Path)


def _read_assignments(
    _: click.Context, __: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, Node]:
    overrides: dict[str, Node] = {}
    findings = Findings()
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set {assignment}: expected PATH=VALUE, as in env_settings.seed=1")
        path = path.strip()
        overrides.pop(path, None)  # they apply in order, so a repeated path moves to the end
        overrides[path] = parse(text, Node(None, "--set", path=path), findings)
    findings.log_remarks()
    findings.raise_errors()
    return overrides


curriculum_option = click.option(
    "--curriculum", type=PATH, help="An old curriculum: a YAML file, or a folder of JSON files."
)
sampler_option = click.option("--sampler", type=PATH, help="An old sampler file.")
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    callback=_read_assignments,
    help="Change any setting, as in behaviors.Walker.max_steps=1e6. May be repeated.",
)
debug_option = click.option(
    "--debug",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=lambda _, __, debug: show_logs(debug),
    help="Log in detail, and show tracebacks.",
)
