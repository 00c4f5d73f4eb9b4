"""What a secret is, and how it is masked in a text. docs/reference/secrets.md has the rules."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

MASK = re.compile(r"<secret(?::[^\s<>]+)?>")
# Under this length a value may be a part of any word, and under the next it may be any word.
_UNMISTAKABLE = 8
_TELLING = 4

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_HINT = re.compile(r"key|token|secret|pass|pwd|credential", re.IGNORECASE)
_SERVICES = (
    "api|access|auth|secret|private|license|client|account|app|bearer|refresh|service|session|"
    "signing|encryption|tracking|bot|hf|hub|huggingface|wandb|comet|neptune|openai|github|slack"
)
_LOGINS = "db|database|sql|mysql|pg|postgres|redis|mongo|smtp|mail|ftp|proxy|user|admin|root|login"
# These match a name's words, in lower case and joined by `_`.
_SURE_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credential)s?(_|$)"
    rf"|(^|_)(({_SERVICES})_?(key|token)s?|({_SERVICES}|{_LOGINS})_?(pass|pwd))(_|$)"
)
_LIKELY_NAME = re.compile(r"(^|_)(key|token|pass|pwd)(_\d+)?$")
_SECTION_NAME = re.compile(r"(^|[._])(secrets|credentials|passwords|api_?keys)$", re.IGNORECASE)
_SETTING_NAME = re.compile(
    r"_(path|file|dir|name|type|env|var|url|uri|header|field|column|mode|format|provider)s?$"
    r"|(^|_)(pad|padding|eos|bos|unk|sep|cls|mask|start|end|stop|special|image|class|lang|per|"
    r"placeholder|instance|prompt|sort|label|target|input|output|data|dataset|text|model|metric|"
    r"monitor|cache|group|budget|partition|primary|public|gpg)_(key|token)$|^(old_?)?pwd$"
)
_NO_VALUE = re.compile(
    r"null|none|true|false|auto|empty|dummy|\?\?\?|\*+|<.*>|\[.*\]|\{.*\}|.*\$\{.*|\$[A-Z_]+|",
    re.IGNORECASE,
)
_PLAIN_WORDS = re.compile(
    r"[A-Za-z][a-z]*\d{0,4}([_./:]?[A-Z][a-z]+|[_./:]([a-z]+\d{0,4}|\d{1,4}))*"
)
_SHAPE = re.compile(
    r"://[^\s/:@]{0,200}:(?!\$\{|\{|\$[A-Z_]+@|\*+@)([^\s/'\"]{1,200})@"
    r"|https?://([\w-]{20,200})@"
    r"|\b(AKIA[0-9A-Z]{16}|(?:gh[pousr]|hf)_[A-Za-z0-9]{30,}|(?:github_pat_|glpat-)[\w-]{20,}"
    r"|sk-(?=[\w-]{0,40}[A-Z])[\w-]{32,}|xox[abpr]-[\w-]{20,})"
    r"|\bBearer ([\w.~+/=-]{16,})"
    r"|PRIVATE KEY-----((?:[\w\s+/=:,]|\\n|-(?!-))+)"
)
_ASSIGNMENT = re.compile(
    r"(?i:key|token|secret|pass|pwd|credential)\w{0,40}(?P<end>[\"']? ?[:=] ?)"
    r"(?:[\"'](?P<quoted>[^\s\"']{8,300})[\"']|(?P<bare>[\w!@#%^*+/.~=-]{8,300})(?![\w(\[]))"
)
_NAME_AT_END = re.compile(r"[\w-]*$")
_RANDOM = re.compile(r"\d[A-Za-z]+\d")
_CODE = re.compile(r"[A-Za-z_.]+|[A-Za-z_]\w*[._][\w.]+")


def is_secret(name: str, value: str) -> bool:
    """Whether the value of a variable, or of a config's key, is a secret by that name."""
    if not _HINT.search(name) or _NO_VALUE.fullmatch(value.strip()) or _is_number(value):
        return False
    section, _, name = name.rpartition(".")
    words = "_".join(_WORD.findall(name)).lower()
    if _SETTING_NAME.search(words) or ("/" in value and os.path.exists(os.path.expanduser(value))):
        return False
    if _SURE_NAME.search(words):
        return True
    is_likely = _LIKELY_NAME.search(words) or _SECTION_NAME.search(section)
    if not is_likely or len(value) < _UNMISTAKABLE or " " in value:
        return False
    if words == "token" or (name.isupper() and "token" in words):
        return True
    # In a config, `vit-base-patch16` is a name. A variable that is called a key seldom holds one.
    return not _PLAIN_WORDS.fullmatch(value if name.isupper() else value.replace("-", "_"))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def evident_secrets(text: str) -> Iterator[tuple[int, int]]:
    """The spans that are secrets by their form, or by the name that stands before them."""
    for found in _SHAPE.finditer(text):
        yield found.span(found.lastindex or 0)
    for found in _ASSIGNMENT.finditer(text):
        group = "quoted" if found["quoted"] else "bare"
        before = text[max(0, found.start() - 40) : found.start("end")]
        name = _NAME_AT_END.findall(before)[0]
        value = found[group]
        if name.lower() not in ("key", "token"):
            is_one = is_secret(name, value) and (found["quoted"] or not _CODE.fullmatch(value))
        else:  # under which a tokenizer's output or an index is often printed
            is_query = before.removesuffix(name).endswith(("?", "&"))
            is_one = is_query or (is_secret(name, value) and _RANDOM.search(value))
        if is_one:
            yield found.span(group)


class Fingerprint(NamedTuple):
    """Finds one spelling of a secret in a text, and doesn't hold it."""

    mask: str
    start: str
    length: int
    digest: str


class Secrets:
    """The secrets that one sweep is known to have. Each has a mask of its own, which names it."""

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        """It knows those that were `saved`, and those of this process's environment."""
        self._salt: str = saved["salt"] if saved else os.urandom(16).hex()
        # Whether a config or an override has a secret or reads one. Else they only lie about.
        self.in_use = bool(saved and saved["in_use"])
        # Of those that were added here, and not only saved.
        self.values: set[str] = set()
        self._prints: dict[str, Fingerprint] = {}
        self._lengths: dict[str, set[int]] = {}
        for fields in saved["fingerprints"] if saved else ():
            self._keep(Fingerprint(*fields))
        for name, value in sorted(os.environ.items()):
            for secret in _secrets_in(name, value):
                if len(secret) >= (_UNMISTAKABLE if secret.isalpha() else 6):
                    self._add(name, secret)

    def __len__(self) -> int:
        return len(self._prints)

    def saved(self) -> dict[str, Any]:
        prints = list(self._prints.values())
        return {"salt": self._salt, "in_use": self.in_use, "fingerprints": prints}

    def learn(self, name: str, value: str) -> None:
        """Takes in the secrets in a value that the sweep is given under that name."""
        found = _secrets_in(name, value)
        for secret in found:
            self._add(name, secret)
        if found or self.are_in(value):
            self.in_use = True

    def are_in(self, text: str) -> bool:
        """Whether the text has a known one."""
        return any(self._known_in(text))

    def mask(self, text: str, is_cut: bool = False) -> str:
        """A secret may break off before "...", and with `is_cut` at the text's end."""
        spans = list(self._known_in(text))
        spans += [(start, end, "<secret>") for start, end in evident_secrets(text)]
        if is_cut or "..." in text:
            spans += self._cut_off_in(text, is_cut)
        if not spans:
            return text
        spans[:0] = [(*found.span(), found[0]) for found in MASK.finditer(text)]
        pieces = []
        done = 0
        # A known one comes before a guess at the same place, which may take in more than it.
        for start, end, mask in sorted(spans, key=lambda s: (s[0], s[2] == "<secret>", -s[1])):
            if start >= done:
                pieces += [text[done:start], mask]
            elif mask == "<secret>":
                continue
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def mask_all(self, data: Any) -> Any:
        """Masks each text in nested lists and mappings. Their keys stay."""
        if isinstance(data, str):
            whole = self._prints.get(self._digest(data)) if len(data) < _TELLING else None
            return whole.mask if whole else self.mask(data)
        if isinstance(data, dict):
            return {key: self.mask_all(value) for key, value in data.items()}
        if type(data) in (list, tuple):
            return type(data)(map(self.mask_all, data))
        return data

    def _add(self, name: str, secret: str) -> None:
        if self._digest(secret) not in self._prints:
            self._name(name, secret)
        self.values.add(secret)

    def _name(self, name: str, secret: str) -> None:
        name = re.sub(r"[^\w.-]", "", name)
        taken = {known.mask for known in self._prints.values()}
        masks = (f"<secret:{name}-{number}>" for number in range(2, len(taken) + 3))
        mask = next(free for free in (f"<secret:{name}>", *masks) if free not in taken)
        for text in _spellings(secret):
            self._keep(Fingerprint(mask, text[:2], len(text), self._digest(text)))

    def _keep(self, found: Fingerprint) -> None:
        # They are replaced and not changed, since other threads mask meanwhile.
        self._prints = {found.digest: found, **self._prints}
        lengths = {found.length, *self._lengths.get(found.start, ())}
        self._lengths = {**self._lengths, found.start: lengths}

    def _digest(self, text: str) -> str:
        return hashlib.sha256(f"{self._salt}{text}".encode(errors="surrogatepass")).hexdigest()

    def _known_in(self, text: str) -> Iterator[tuple[int, int, str]]:
        for start, lengths in self._lengths.items():
            at = text.find(start)
            while at >= 0:
                for length in lengths:
                    found = self._prints.get(self._digest(text[at : at + length]))
                    if found and _stands_out(text, at, found):
                        yield at, at + found.length, found.mask
                at = text.find(start, at + 1)

    def _cut_off_in(self, text: str, at_the_end: bool) -> Iterator[tuple[int, int, str]]:
        for secret in list(self.values):
            at = text.rfind(secret[:_UNMISTAKABLE])
            if at < 0 or len(secret) <= _UNMISTAKABLE:
                continue
            end = at + len(os.path.commonprefix([secret, text[at:]]))  # noqa: RUF071
            if text.startswith("...", end) or (at_the_end and end == len(text)):
                yield at, end, self._prints[self._digest(secret)].mask


def _secrets_in(name: str, value: str) -> list[str]:
    if is_secret(name, value):
        return [value.strip()]
    return [value[start:end].strip() or value for start, end in evident_secrets(value)]


def _spellings(secret: str) -> set[str]:
    """As it is, and as a URL, JSON, `repr`, YAML and a shell write it. A key's lines count too."""
    raw = secret.encode(errors="surrogatepass")
    escaped = {quote(raw, safe=""), quote(raw), quote_plus(raw), unquote(secret)}
    escaped |= {json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    escaped |= {secret.replace("'", quoted) for quoted in ("''", "\\'", "'\"'\"'")}
    # Hydra's grammar takes a backslash before these.
    escaped.add(re.sub(r"[\\()\[\]{}:=, ]", r"\\\g<0>", secret))
    return {secret, *escaped, *(line.strip() for line in secret.splitlines() if len(line) >= 32)}


def _stands_out(text: str, at: int, found: Fingerprint) -> bool:
    """Whether a secret that could be a word, or a part of one, is meant at this place."""
    end = at + found.length
    if found.length >= _UNMISTAKABLE and not text[at:end].isalpha():
        return True
    if re.search(r"\w", text[max(0, at - 1) : at] + text[end : end + 1]):
        return found.length >= 2 * _UNMISTAKABLE
    if found.length >= _TELLING:
        return True
    named = re.search(r"([\w-]+)[\"']? ?[:=] ?[^\s=:]*$", text[max(0, at - 80) : at])
    return bool(named and is_secret(named[1], text[at:end]))


_active: Secrets | None = None


def active_secrets() -> Secrets:
    """Those of the sweep that this process launches, or else those of its environment."""
    return activate(Secrets()) if _active is None else _active


def activate(secrets: Secrets) -> Secrets:
    global _active
    _active = secrets
    return secrets
