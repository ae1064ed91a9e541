import ast
import re
import subprocess
import sys
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import rltrain
from rltrain.config.environment_kinds import BY_PREFIX
from rltrain.config.registry import REGISTRY

PACKAGE = Path(rltrain.__file__).parent
ROWS = [
    {"__init__", "__main__"},
    {"cli"},
    {"workflows"},
    {"training"},
    {"diagnosis", "models"},
    {"algorithms", "rewards"},
    {"environments", "experience", "networks", "outputs"},
    {"capture", "config", "maths", "processes"},
    {"formats", "pytree", "seeds", "specs"},  # in the bottom row, whose folders may name its types
    {"errors", "logs", "threads", "wording"},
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


def trees():
    for path in PACKAGE.rglob("*.py"):
        yield path.relative_to(PACKAGE).as_posix(), ast.parse(path.read_bytes())


def test_no_two_classes_share_a_name():
    classes = (x for _, tree in trees() for x in ast.walk(tree) if isinstance(x, ast.ClassDef))
    counts = Counter(each.name for each in classes)
    assert counts["Trainer"] == 1
    assert [name for name, count in counts.items() if count > 1] == []


def files_that_name(words, imported=None):
    """The files that hold one of the words as a whole string, or import a matching name."""
    return {
        name
        for name, tree in trees()
        for node in ast.walk(tree)
        if (isinstance(node, ast.Constant) and node.value in words)
        or (imported and isinstance(node, ast.alias) and re.match(imported, node.name))
    }


def test_only_the_registry_and_an_algorithms_own_files_name_it():
    classes = "|".join(row.algorithm.partition(":")[2] for row in REGISTRY.values())
    naming = files_that_name(REGISTRY, classes)
    own = "algorithms/", "config/hyperparameters/", "networks/", "training/trainers/"
    assert {each for each in naming if not each.startswith(own)} == {
        "config/registry.py",
        "config/settings.py",  # ML-Agents' default run id is "ppo"
        # These two read ML-Agents' files, which name its own trainers.
        "config/legacy/flat.py",
        "outputs/mlagents.py",
    }
    assert {Path(each).stem for each in naming if each.startswith("training/")} <= set(REGISTRY)


def test_only_the_table_of_kinds_and_the_environments_tell_kinds_apart():
    prefixes = [each + end for each in BY_PREFIX for end in ("", ":")]
    naming = files_that_name(prefixes, "BY_PREFIX|GIVEN_CLASS|UNITY_(BUILD|EDITOR)")
    outside = {each for each in naming if not each.startswith("environments/")}
    # The second file names PettingZoo as a package in a traceback, and not as a kind.
    assert outside == {"config/environment_kinds.py", "config/named_code.py"}
