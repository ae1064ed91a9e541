"""The `rltrain` command."""

import io
import logging
import os
import sys
from typing import Any

import click

from rltrain.cli.check import check
from rltrain.cli.convert_config import convert_config
from rltrain.cli.evaluate import evaluate
from rltrain.cli.export import export
from rltrain.cli.init import init
from rltrain.cli.inspect import inspect
from rltrain.cli.record import record
from rltrain.cli.report import report
from rltrain.cli.run import run
from rltrain.cli.schema import schema
from rltrain.cli.sweep import sweep
from rltrain.errors import RltrainError
from rltrain.logs import show_logs

logger = logging.getLogger(__name__)


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # On Windows, click would take `*`, `%` and `$` in any argument for a shell's patterns.
        return super().main(*args, windows_expand_args=False, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        # Results are UTF-8 on any code page, so that a redirected config can be read again.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        # Torch's threads would otherwise spin, and crawl whenever an environment needs their core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        show_logs(debug=False)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (RltrainError, OSError) as error:  # the system's refusals name the path and cause
            logger.error("%s", error, exc_info=logger.isEnabledFor(logging.DEBUG))
            ctx.exit(error.exit_status if isinstance(error, RltrainError) else 1)


@click.group(
    cls=_Commands,
    commands=[
        init,
        run,
        sweep,
        check,
        convert_config,
        evaluate,
        export,
        record,
        inspect,
        report,
        schema,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="rltrain", prog_name="rltrain")
def main() -> None:
    """Train reinforcement-learning agents from a YAML file, in Unity, Gymnasium or PettingZoo."""
