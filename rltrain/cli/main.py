"""The `rltrain` command."""

import logging
import os
import sys
from contextlib import suppress
from typing import Any

import click

from rltrain.cli.check import check
from rltrain.cli.convert_config import convert_config
from rltrain.cli.diagnose import diagnose
from rltrain.cli.evaluate import evaluate
from rltrain.cli.export import export
from rltrain.cli.init import init
from rltrain.cli.inspect import inspect
from rltrain.cli.match import match
from rltrain.cli.record import record
from rltrain.cli.report import report
from rltrain.cli.run import run, run_seed
from rltrain.cli.schema import schema
from rltrain.cli.sweep import sweep
from rltrain.cli.watch import watch
from rltrain.errors import RltrainError
from rltrain.logs import LossyOutput, protect_streams, show_logs

logger = logging.getLogger(__name__)


# The results of these commands are files. Only an environment prints on their standard output.
_WITHOUT_PRINTED_RESULT = (export, init, record, report, run, run_seed, watch)


class _Commands(click.Group):
    """The group of commands. It turns errors into a message and an exit status."""

    _output: LossyOutput | None = None  # standard output, while it is to carry a result

    def main(self, *args: Any, **kwargs: Any) -> Any:
        self._output = protect_streams()
        show_logs(debug=False)
        try:
            # On Windows, click would take `*`, `%` and `$` in any argument for a shell's patterns.
            return super().main(*args, windows_expand_args=False, **kwargs)
        except SystemExit as end:
            if not end.code and self._has_lost_result():
                sys.exit(1)
            raise

    def _has_lost_result(self) -> bool:
        with suppress(ValueError):  # an environment has closed it
            sys.stdout.flush()
        error = self._output.error if self._output else None
        if error and not isinstance(error, BrokenPipeError):  # as under `| head`, which is no fault
            cause = error.strerror or error
            logger.error("Cannot write the result to standard output: %s.", cause)
        return error is not None

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in ("train", "learn") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}. To train, use `rltrain run`.")
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        # Torch's threads would otherwise spin, and crawl whenever an environment needs their core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        try:
            result = super().invoke(ctx)
        except (RltrainError, OSError) as error:  # an OSError names the path and the cause
            logger.error("%s", error, exc_info=logger.isEnabledFor(logging.DEBUG))
            ctx.exit(error.exit_status if isinstance(error, RltrainError) else 1)
        if self.commands.get(ctx.invoked_subcommand or "") in _WITHOUT_PRINTED_RESULT:
            self._output = None
        return result


@click.group(
    cls=_Commands,
    commands=[
        diagnose,
        init,
        run,
        run_seed,
        watch,
        sweep,
        check,
        convert_config,
        evaluate,
        match,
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
