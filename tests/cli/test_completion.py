import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from click.testing import CliRunner

from rltrain.cli.main import main
from tests.examples import DOCS


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("in", ["plain,init", "plain,inspect"]),
        ("run --num-", ["plain,--num-envs", "plain,--num-workers", "plain,--num-areas"]),
        ("run con", ["file,con"]),
        ("run --env Ga", ["file,Ga"]),
        ("init --env Ga", ["file,Ga"]),
        ("eval --epi", ["plain,--episodes"]),
        # What `run` would refuse or warn of must not break into the line that is being typed.
        ("run --no-g --slow --train --set a --resu", ["plain,--results-dir", "plain,--resume"]),
    ],
)
def test_clicks_protocol(line, offers, caplog):
    env = {"_RLTRAIN_COMPLETE": "bash_complete", "COMP_WORDS": f"rltrain {line}"}
    env["COMP_CWORD"] = str(len(line.split()))
    done = CliRunner().invoke(main, prog_name="rltrain", env=env, catch_exceptions=False)
    assert (sorted(done.output.split()), caplog.text) == (sorted(offers), "")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash 4.4")
def test_the_manuals_line_works_in_bash():
    [line] = re.findall(r"`(eval .*bash_source.*?)`", (DOCS / "install.md").read_text("utf-8"))
    script = f"""{line}
        read -r -a registered <<< "$(complete -p rltrain)"
        COMP_WORDS=(rltrain conv) COMP_CWORD=1
        "${{registered[-2]}}" rltrain
        echo "${{COMPREPLY[@]}}"
    """
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("convert-config\n", "")
