import pytest
from click.testing import CliRunner

from rltrain.cli.main import main


@pytest.mark.parametrize("guess", ["train", "learn"])
def test_a_likely_guess_at_a_command_is_pointed_to_run(guess):
    done = CliRunner().invoke(main, [guess, "game.yaml"])
    assert (done.exit_code, "use `rltrain run`" in done.output) == (2, True)
