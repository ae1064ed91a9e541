"""Parsing YAML into nodes, with limits on size and depth, and writing plain data as YAML."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from rltrain.config.findings import Findings
from rltrain.config.nodes import MAX_DEPTH, Node
from rltrain.config.variables import Template
from rltrain.errors import UsageError

MAX_BYTES = 1_000_000
MAX_VALUES = 50_000  # with aliases expanded

_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}
_UNTYPED = {_TAG + name for name in ("str", "timestamp", "value", "merge", "seq", "map")}

# Within double quotes a backslash starts an escape, so "C:\temp\new" holds a tab and a line break.
_BACKSLASH_HINT = (
    "in double quotes a backslash starts an escape, so write a path with forward slashes, "
    "or put it in single quotes"
)
_DOUBLE_QUOTED = re.compile(r"""(?:^|[:,\[{-])[ \t]*(?:[&!]\S*[ \t]+)*"([^"\n]*\\[^"\n]*)""")
_ESCAPE = re.compile(r"\\(x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U000[0-9A-Fa-f]{5}|.)")
_LIKE_A_PATH = re.compile(r"(^|[\s=])([A-Za-z]:|\.\.?|~|%\w+%|\\\\[\w.-]+)\\|\.[A-Za-z]\w{1,5}$")
_PATH_SETTING = re.compile(r"(path|dir|directory|folder|file|\.env|run_id|initialize_from)$", re.I)


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        inline = self.default_flow_style or not any(isinstance(item, dict) for item in data)
        return self.represent_sequence(_TAG + "seq", data, flow_style=inline)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(Template, lambda dumper, text: dumper.represent_str(str(text)))

# To YAML 1.1, `1e-3` and `None` are text. The dumper learns them too, to quote text like them.
for _dialect in (_Loader, _Dumper):
    _exponent = re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
    _dialect.add_implicit_resolver(_TAG + "float", _exponent, list("-+.0123456789"))
    _dialect.add_implicit_resolver(_TAG + "null", re.compile("^None$"), ["N"])


def format_yaml(plain: Any) -> str:
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def format_inline(plain: Any) -> str:
    """A value as YAML on one line, as `--set` takes it."""
    text = yaml.dump(
        [plain], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf
    )
    return text.strip()[1:-1]


def read_file(path: str | Path, findings: Findings) -> Node:
    """Read a YAML or JSON file whose top level is a map."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path}: a config can be at most {MAX_BYTES:,} bytes long")
    if Path(path).suffix.lower() == ".json":
        data = data.replace(b"\t", b" ")  # JSON may be indented with tabs, and YAML may not
    root = parse(data, Node(None, str(path)), findings, numbered=True)
    if root.value is None or root.value == {}:
        raise UsageError(f"{path}: the file is empty: it holds no settings")
    if not root.is_map:
        raise UsageError(f"{path}: expected settings as `key: value` lines")
    return root


def parse(data: str | bytes, root: Node, findings: Findings, *, numbered: bool = False) -> Node:
    """Fill `root` from YAML. Only a file's nodes are `numbered` with their lines."""
    try:
        document = yaml.compose(data, _Loader)
    except yaml.reader.ReaderError as error:
        line = len(data[: error.position + 1].splitlines())
        where = f"{root.source}:{line}" if numbered else root.place
        raise UsageError(f"{where}: not plain text ({error.reason}); save it as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{root.source}:{mark.line + 1}" if numbered and mark else root.place
        raise UsageError(f"{where}: not valid YAML: {_explain(error)}") from error
    except RecursionError:
        raise UsageError(f"{root.place}: nested more than {MAX_DEPTH} deep") from None
    except (ValueError, OverflowError) as error:  # an escape that names no character
        raise UsageError(f"{root.place}: not valid YAML: {error}; {_BACKSLASH_HINT}") from error
    return root if document is None else _Expansion(findings, numbered).fill(root, document)


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    text = (error.problem_mark and error.problem_mark.buffer) or ""
    if "escape" in problem:
        return f"{problem}; {_BACKSLASH_HINT}"
    # In "C:\builds\" the last backslash escapes the quote, and the error may come lines later.
    lines = text.splitlines()[: error.problem_mark.line + 1] if error.problem_mark else []
    for number, written in enumerate(lines, 1):
        if not written.lstrip().startswith("#") and _has_escaped_closing_quote(written):
            return f'{problem}; line {number} ends a text with \\", and {_BACKSLASH_HINT}'
    if lines and re.search(r"""[\[{][^"']*\$\{""", lines[-1]):
        return f'{problem}; within [] or {{}}, put a variable in quotes, as in "${{NAME}}"'
    if r"'\t'" in problem:
        return "it has a tab here; use spaces"
    if found := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, found.end()) + 1
        return f"{problem}; line {line} has a no-break space, as text from a web page often does"
    if error.context and error.context_mark:
        problem = f"{error.context} at line {error.context_mark.line + 1}, {problem}"
    return f"{problem}; check the indentation, and that each colon has a space after it"


def _has_escaped_closing_quote(line: str) -> bool:
    return any(
        _ESCAPE.findall(found[1] + '"')[-1] == '"'
        and re.match(r'"\s*($|[,\]}#])', line[found.end() :])
        for found in _DOUBLE_QUOTED.finditer(line)
    )


def _is_changed_path(written: yaml.Node, setting: str) -> bool:
    """Whether a scalar seems to be a path whose backslashes YAML has read as escapes."""
    if getattr(written, "style", None) != '"':
        return False
    start, end = written.start_mark, written.end_mark
    source = (start.buffer or "")[start.pointer : end.pointer]
    typed = source.partition('"')[2][:-1]
    # These are meant: a doubled backslash, a quote, a slash, the two ends of a folded line,
    # and the code of a character beyond ASCII. Programs write them.
    doubtful = [
        found
        for found in _ESCAPE.finditer(typed)
        if (int(found[1][1:], 16) < 0xA0 if found[1][1:] else found[1] not in '\\"/ \r')
    ]
    # In ordinary text, only a tab or a line break runs on into a word.
    if any(found[1] not in "nt" and re.match(r"\w", typed[found.end() :]) for found in doubtful):
        return True
    return bool(doubtful and (_LIKE_A_PATH.search(typed) or _PATH_SETTING.search(setting)))


class _Expansion:
    """Copies a YAML graph into a tree, so that no two places share an aliased block."""

    def __init__(self, findings: Findings, numbered: bool) -> None:
        self.findings = findings
        self.numbered = numbered
        self.count = 0
        self.constructor = yaml.constructor.SafeConstructor()

    def fill(self, node: Node, written: yaml.Node, depth: int = 0) -> Node:
        self.count += 1
        if self.count > MAX_VALUES:
            raise UsageError(f"{node.source}: over {MAX_VALUES:,} values, with aliases expanded")
        if depth > MAX_DEPTH:
            raise UsageError(f"{node.place}: nested more than {MAX_DEPTH} deep")
        if written.tag not in _TYPED | _UNTYPED:
            raise UsageError(f"{node.place}: only plain values are read, not the tag {written.tag}")
        if isinstance(written, yaml.MappingNode):
            node.value = self.entries(node, written, depth + 1)
        elif isinstance(written, yaml.SequenceNode):
            node.value = [
                self.fill(node.below(index, self.line(item)), item, depth + 1)
                for index, item in enumerate(written.value)
            ]
        else:
            node.value, node.text = self.scalar(written), written.value
            if _is_changed_path(written, node.path):
                self.findings.error(node, f"would not be read as it is written; {_BACKSLASH_HINT}")
        return node

    def entries(self, node: Node, written: yaml.MappingNode, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in written.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UsageError(f"{node.below('?', self.line(key)).place}: a key must be a name")
            if key.tag == _TAG + "merge":
                blocks = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for block in reversed(blocks):  # the first one wins
                    copy = self.fill(node.holding(None), block, depth)
                    if not copy.is_map:
                        self.findings.error(node.below("<<", self.line(key)), "merges only maps")
                    merged |= copy.entries
                continue
            if type(number := self.scalar(key)) is int and re.fullmatch(r"0|-?[1-9]\d*", key.value):
                node.number_keys |= {str(number)}
            child = node.below(key.value, self.line(key))
            earlier, own[key.value] = own.get(key.value), self.fill(child, value, depth)
            if earlier:
                self.report_repeat(earlier, child)
        return merged | own

    def report_repeat(self, earlier: Node, later: Node) -> None:
        """The later of two values wins, as in ML-Agents. A block may not take settings away so."""
        repeats = f"repeats the key of line {earlier.line}"
        if lost := [key for key in earlier.entries if key not in later.entries]:
            self.findings.error(later, f"{repeats}, whose {lost[0]} would be lost; join the two")
        else:
            self.findings.warn(later, f"{repeats}; this one wins")

    def scalar(self, written: yaml.Node) -> Any:
        if written.tag in _TYPED:
            with suppress(ValueError, LookupError, OverflowError):  # such as `0x_`: left as text
                return self.constructor.yaml_constructors[written.tag](self.constructor, written)
        return written.value

    def line(self, written: yaml.Node) -> int:
        return written.start_mark.line + 1 if self.numbered else 0
