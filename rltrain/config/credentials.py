"""Finding credentials that are written out in a config, and putting placeholders in their place."""

import itertools
import re
from collections.abc import Iterator

from rltrain.config.nodes import Node
from rltrain.config.variables import CREDENTIAL_PREFIX, PLACEHOLDER, Template, placeholder

# Patterns for the end of a name, once it is in lower case and its words are joined by `_`.
_OWNERS = (
    "api|access|account|admin|app|auth|bearer|client|encryption|hf|licen[cs]e|oauth|private|"
    "refresh|secret|security|service|session|signing|subscription|wandb"
)
_SURE_NAME = re.compile(
    rf"(pass_?(word|wd|phrase)|(^|_)(authorization|({_OWNERS})_?(key|token|secret)))s?$"
)
_LIKELY_NAME = re.compile(
    r"(token|secret|(^|_)(auth|bearer|cookie|credential|cred|jwt|pass|pw|pwd|sig|signature))s?$"
)
_KEY_NAME = re.compile(r"(^|_)keys?$")
_HARMLESS_NAME = re.compile(  # of a language model, a renderer or a network
    r"(^|_)((bos|cls|end|eos|mask|pad|sep|special|start|stop|unk)_tokens?"
    r"|(backward|depth|first|forward|last|render|second|shader|shadow)_pass)$"
)
_GROUP_NAME = re.compile(r"(^|_)(auth|credentials?|creds|secrets|passwords|api_keys)$")

# Patterns for ordinary values. Under a likely name: a short word or number, or `<a mark>`.
_SHORT_VALUE = re.compile(r"[A-Za-z_]{0,9}|.{0,5}|[<\[].*[>\]]|[-+.\d]{0,9}")
# Under the name of a key: anything short, `Level 2/red-door`, `frontCamera` or `Arena.map_2024`.
_WORD = r"([a-z]{1,15}|[a-z]{0,15}([A-Z][a-z]{2,15})+)\d{0,2}"
_KEY_VALUE = re.compile(
    r".{0,11}"
    r"|([A-Z]?[a-z]{1,15}\d{0,2}|\d{1,2})([-_./ ]([A-Za-z]{1,15}|\d)\d?)*"
    rf"|{_WORD}([_.]({_WORD}|[A-Z]?\d{{1,4}}))*"
)

# Credentials that show by their form. Each pattern's one group is the credential.
_FORMS = {
    # `user:password@host`, with or without a scheme, but not `C:\hero@idle.fbx`
    "password": re.compile(r"(?:://[^\s/:@]*|^(?!\w:\\)[\w.-]+):(?!//)([^\s/]+)@[\w\[]"),
    "token": re.compile(
        r"(?:://(?=[\w-]{16,}@)|\bBearer +|hooks\.slack\.com/services/|/api/webhooks/)([\w./+=~-]+)"
    ),
    "key": re.compile(
        r"\b((?:sk-|hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza|eyJ)(?=[\w.-]*[A-Z\d])"
        r"[\w.-]{16,}|BEGIN [A-Z ]*PRIVATE KEY[\s\S]+)"
    ),
}
# `name=value`, `"name": "value"` and `--name value`, in a URL, a command line or a header.
_PAIR = re.compile(
    r"""(?<![\w.-])(?=(?:([\w.-]+)["']?(?: *= *|: *(?!//))|(-[\w.-]+) +(?!-))"""
    r"""(?:(?:Basic|Bearer|Token) +)?("[^"]*"|'[^']*'|[^\s&;"']+))"""
)


def is_credential(name: str, value: str | int) -> bool:
    """Whether a value under this name is a credential, unlike `max_tokens: 5` or `key: red`."""
    name, text = _normalized(name), str(value)
    if _SURE_NAME.search(name):
        return bool(text) and (isinstance(value, str) or len(text) > 3)
    if isinstance(value, int) or _HARMLESS_NAME.search(name):
        return False
    if _LIKELY_NAME.search(name):
        return not _SHORT_VALUE.fullmatch(text)
    return bool(_KEY_NAME.search(name)) and not _KEY_VALUE.fullmatch(text)


def _normalized(name: str) -> str:
    """`X-Api-Key`, `--apiKey` and `API_KEY_2` all end in `api_key`."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return re.sub(r"_(value|string|str)$", "", "_".join(words).lower())


class Concealer:
    """Turns each text that holds a credential or a placeholder into a `Template`."""

    def __init__(self) -> None:
        self._credentials: dict[str, str | int] = {}  # by the variable that stands for each

    def conceal(self, node: Node, name: str = "", is_grouped: bool = False) -> None:
        """Change the tree in place. `is_grouped` holds below a name such as `credentials`."""
        is_grouped = is_grouped or bool(_GROUP_NAME.search(_normalized(name)))
        for key, child in node.entries.items():
            self.conceal(child, key.rpartition(".")[2], is_grouped)
        flag = ""  # in a command line, the item before, which names this one
        for item in node.items:
            text = item.value if isinstance(item.value, str) else ""
            is_flag = bool(re.fullmatch(r"[-+/]+[A-Za-z][\w.-]*", text))
            # A password may begin with a dash, and so look like the next flag.
            if not is_flag or (_SURE_NAME.search(_normalized(flag)) and text[:2] != "--"):
                self.conceal(item, flag or name, is_grouped)
            flag = text if is_flag else ""
        if type(node.value) in (str, int):
            self._conceal_scalar(node, name, is_grouped)

    def _conceal_scalar(self, node: Node, name: str, is_grouped: bool) -> None:
        text, values = str(node.value), {}
        is_whole = is_credential(name, node.value) or (
            is_grouped and is_credential("secret", node.value)
        )
        if is_whole and not PLACEHOLDER.search(text):
            variable = self._variable(name, node.value)
            text, values = placeholder(variable), {variable: node.value}
        else:
            while found := next(_credentials_in(text), None):
                kind, start, end = found
                values[variable := self._variable(kind, text[start:end])] = text[start:end]
                text = text[:start] + placeholder(variable) + text[end:]
        if PLACEHOLDER.search(text):
            node.value, node.text = Template.of(text, values, node.place), None

    def _variable(self, name: str, credential: str | int) -> str:
        """The variable for a credential. Different ones under the same name are numbered."""
        first = CREDENTIAL_PREFIX + (_normalized(name).upper() or "SECRET")
        names = itertools.chain([first], (f"{first}_{number}" for number in itertools.count(2)))
        return next(x for x in names if self._credentials.setdefault(x, credential) == credential)


def _credentials_in(text: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each credential within a longer text."""
    spans = [(kind, *x.span(1)) for kind, form in _FORMS.items() for x in form.finditer(text)]
    for pair in _PAIR.finditer(text):
        name, (start, end) = pair[1] or pair[2], pair.span(3)
        if text[start] in "\"'":
            start, end = start + 1, end - 1
        if is_credential(name, text[start:end]):
            spans.append((name, start, end))
    taken = [found.span() for found in PLACEHOLDER.finditer(text)]
    for name, start, end in spans:
        if all(end <= first or last <= start for first, last in taken):
            yield name, start, end
