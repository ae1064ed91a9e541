import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import rltrain

PACKAGE = Path(rltrain.__file__).parent
ROWS = [
    {"__init__", "__main__"},
    {"cli"},
    {"workflows"},
    {"training"},
    {"algorithms", "rewards"},
    {"environments", "experience", "networks", "outputs"},
    {"capture", "config", "maths", "processes"},
    {"formats", "specs"},  # in the bottom row, whose folders may name its types
    {"errors", "logs"},
]
DEPTH = {part: depth for depth, row in enumerate(ROWS) for part in row}


def imported_parts(path):
    """The parts of the package that a file imports, anywhere in it."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_bytes())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        for top, part, *_ in (f"{name}.__init__".split(".") for name in names):
            if top == "rltrain":
                yield part if part in DEPTH else "__init__"


def test_each_part_imports_only_from_the_rows_below_it():
    edges = {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), part, path.name)
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
    }
    assert ("algorithms", "maths", "ppo.py") in edges
    assert [edge for edge in edges if edge[0] != edge[1] and DEPTH[edge[0]] >= DEPTH[edge[1]]] == []


@pytest.mark.parametrize("words", ["--help", "run --help", "check a.yaml", "convert-config a.yaml"])
def test_quick_commands_do_not_import_torch(words, tmp_path):
    (tmp_path / "a.yaml").write_text("behaviors: {A: {trainer_type: ppo}}")
    command = [sys.executable, "-X", "importtime", "-m", "rltrain", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in modules
    assert "torch" not in modules
