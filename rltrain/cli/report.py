"""`rltrain report`."""

from importlib.util import find_spec
from pathlib import Path

import click

from rltrain.cli.options import PATH, debug_option
from rltrain.errors import UsageError


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The .html file to write.")
@debug_option
def report(runs: tuple[Path, ...], output: Path) -> None:
    """Compare runs in one page that opens offline.

    Each RUN is a run's folder, of rltrain or of ML-Agents, or a folder that holds runs.
    """
    if output.suffix.lower() not in (".html", ".htm"):  # which also keeps a config from harm
        raise UsageError(f"-o {output}: the name must end in .html.")
    for package in ("jinja2", "matplotlib", "scipy"):
        if find_spec(package) is None:
            raise UsageError(f'A report needs {package}. Run: pip install "rltrain[report]"')

    from rltrain.workflows.report.page import write_report

    write_report(runs, output)
