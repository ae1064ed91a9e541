"""The examples in the docs that the tests cannot run, each with a reason and a lesser check."""

import argparse
import json
import re
import runpy
import shlex
import sys
import tomllib
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import click
import pytest
from click.testing import CliRunner

from rltrain import BehaviorSummary, Summary
from rltrain.cli.main import main

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def words(command):
    return shlex.split(command, comments=True)


def extras_exist(command):
    offered = PROJECT["project"]["optional-dependencies"].keys()
    for extras in re.findall(r"(?:rltrain|\.)\[(.*?)\]", command):
        assert set(extras.split(",")) <= offered, "There is no such extra."


def targets_exist(command):
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert set(words(command)[1:]) <= set(targets), "There is no such target."


def selection_exists(command):
    markers = [each.split(":")[0] for each in PROJECT["tool"]["pytest"]["ini_options"]["markers"]]
    parser = argparse.ArgumentParser()
    parser.add_argument("-m", choices=markers)
    parser.add_argument("-s", action="store_true")
    parser.add_argument("paths", nargs="*", type=lambda path: (ROOT / path).stat())
    parser.parse_args(words(command)[1:])


class Accepted(BaseException):
    """Stops a script once it has parsed its arguments."""


def script_accepts(command):
    """Check that the script accepts these arguments, including optional ones like `[--seed N]`."""
    _, *arguments = words(re.sub(r"[][]", "", command).replace(" N", " 1"))
    if arguments[0] == "-m":
        arguments[:2] = [f"{arguments[1].replace('.', '/')}/__main__.py"]
    if not re.search(r"import (argparse|click)", (ROOT / arguments[0]).read_text("utf-8")):
        assert arguments[1:] == []
        return
    parse = argparse.ArgumentParser.parse_args

    def parse_only(parser):
        raise Accepted(parse(parser))

    with (
        chdir(ROOT),
        patch.object(sys, "argv", arguments),
        patch.object(sys, "path", [str((ROOT / arguments[0]).parent), *sys.path]),
        patch.object(argparse.ArgumentParser, "parse_args", parse_only),
        patch.object(click.Command, "invoke", side_effect=Accepted),
        suppress(Accepted),
    ):
        runpy.run_path(arguments[0], run_name="__main__")


def ray_accepts(command):
    pytest.importorskip("ray", reason="needs the extra `ray`")
    import ray.scripts.scripts

    _, name, *arguments = words(command)
    if tuple(map(int, ray.__version__.split(".")[:2])) >= (2, 61):  # which the page describes
        ray.scripts.scripts.cli.commands[name].make_context(name, arguments)


def tensorboard_accepts(command):
    from tensorboard.plugins.core.core_plugin import CorePluginLoader

    CorePluginLoader().define_flags(parser := argparse.ArgumentParser())
    parser.parse_args(words(command)[1:])


def completion_is_given(command):
    variables = dict(re.findall(r"(_\w+)=(\w+)", command))
    assert (
        "_rltrain_completion"
        in CliRunner().invoke(main, None, env=variables, prog_name="rltrain").output
    )


def rltrain_accepts(command):
    _, name, *arguments = words(command)
    main.commands[name].make_context(name, arguments)


def is_a_summary(text):
    summary = json.loads(text)
    assert summary.keys() == Summary.__required_keys__ | {"format_version"}
    for behavior in summary["behaviors"].values():
        assert behavior.keys() == BehaviorSummary.__required_keys__


class Unrun(NamedTuple):
    pattern: str  # matches from the start of the example's text
    reason: str
    check: Callable[[str], None] = lambda text: None


UNRUN = [
    Unrun(r"pip install ", "It needs the network.", extras_exist),
    Unrun(r"python -m venv |\.venv\\Scripts\\activate", "They are Python's own."),
    Unrun(r"make ", "It installs, and runs these tests.", targets_exist),
    Unrun(r"pytest ", "They take minutes, or a GPU.", selection_exists),
    Unrun(r"python (scripts/|-m scripts\.)", "They take minutes.", script_accepts),
    Unrun(r"ray ", "They set a cluster up. Commands are run without `--cluster`.", ray_accepts),
    Unrun(r"tensorboard ", "It serves until it is stopped.", tensorboard_accepts),
    Unrun(
        r".*_COMPLETE=", "It needs its shell. test_completion.py runs bash.", completion_is_given
    ),
    Unrun(r"rltrain watch ", "It plays until it is stopped.", rltrain_accepts),
    Unrun(r"rltrain export .*--skill ", "It needs an agent that has learned.", rltrain_accepts),
    Unrun(r"hf (upload|download|auth) ", "They need the network."),
    Unrun(r"using Unity\.MLAgents;", "It needs Unity."),
    Unrun(r"(?s).*(rltrain\.trainers|trainer_type: reinforce)", "test_plugins.py runs them."),
    Unrun(r'\{"stopped_because"', "It is output.", is_a_summary),
    Unrun(r"\[(ERROR|WARNING|INFO)\] |# yaml-language-server: ", "It is output."),
    Unrun(r"YAML -> ", "It is a diagram."),
]


def listed(example):
    return next((each for each in UNRUN if re.match(each.pattern, example.text)), None)
