"""The rules by which a file is taken to hold a secret, for the patch and for the snapshot."""

import os
import re

_SECRET_NAME = re.compile(
    r"(^|/)(\.env[^/]*|[^/]*\.env(\.[^/]*)?|\.(netrc|pypirc|npmrc|pgpass|ssh|aws)|id_(rsa|ed25519))"
    r"($|/)|\.(pem|key|p12|pfx)$|(^|/)kaggle\.json$"
    r"|(^|[/._-])(secrets?|credentials?|passwords?|api[_-]?keys?)($|[/._-])",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    rb"PRIVATE KEY-----|://[^\s/:@]{0,200}:[^\s/@${]{1,200}@|https?://[\w-]{20,200}@"
    rb"|\b(AKIA[0-9A-Z]{16}|(gh[pousr]|hf)_[A-Za-z0-9]{30}|(github_pat_|glpat-)[\w-]{20})"
    rb"|\bsk-(?=[\w-]{0,40}[A-Z])[\w-]{32}"
    rb"|\.login\(key=.[0-9a-f]{40}|(?i:password): (?=\S*\d)[\w!@#%^&*+-]{8,200}[,}\r\n]"
    rb"|(?i:(api|wandb)_?key|secret|secret_(access_)?key|password|(access|auth|api)_token)"
    rb"""["']? ?[:=] ?(["'][\w/+=!@#%^&*-]{8,200}["']|(?=[a-zA-Z]*\d)[a-zA-Z\d/+-]{8,200}\r?\n)"""
)
_SECRET_VARIABLE = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASSWD)($|_)", re.IGNORECASE)


def has_secret_name(path: str) -> bool:
    """Whether the path, relative to the project, is one at which secrets are often kept."""
    return bool(_SECRET_NAME.search(path))


def is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name))


def secret_values() -> list[bytes]:
    """The values of this process's environment variables that are named like secrets."""
    return [
        os.fsencode(value)
        for name, value in os.environ.items()
        if is_secret_variable(name) and len(value) >= 8
    ]


def holds_secret(text: bytes, values: list[bytes]) -> bool:
    """Whether the text has one of the `values`, or what looks like a key or a password."""
    return bool(_SECRET_TEXT.search(text)) or any(value in text for value in values)
