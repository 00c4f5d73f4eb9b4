"""The rules by which a file is taken to hold a secret, for the patch and for the snapshot."""

import os
import re

from hetero.secrets import Secrets, active_secrets, evident_secrets, is_secret

_SECRET_NAME = re.compile(
    r"(^|/)(\.env[^/]*|[^/]*\.env(\.[^/]*)?|\.(netrc|pypirc|npmrc|pgpass|ssh|aws)|id_(rsa|ed25519))"
    r"($|/)|\.(pem|key|p12|pfx)$|(^|/)kaggle\.json$"
    r"|(^|[/._-])(secrets?|credentials?|passwords?|api[_-]?keys?)($|[/._-])",
    re.IGNORECASE,
)


def has_secret_name(path: str) -> bool:
    """Whether the path, relative to the project, is one at which secrets are often kept."""
    return bool(_SECRET_NAME.search(path))


def is_secret_variable(name: str) -> bool:
    """For a value that can't be looked into: whether a random text would be one by that name."""
    return is_secret(name, "0a1b2c3d4e5f")


def secret_values() -> list[bytes]:
    """Those of the environment and of the sweep that are too long to turn up by chance."""
    values = {*Secrets().values, *active_secrets().values}
    return [os.fsencode(value) for value in values if len(value) >= 8]


def holds_secret(text: bytes, values: list[bytes]) -> bool:
    """Whether the text has one of the `values`, or what looks like a key or a password."""
    return any(evident_secrets(text.decode("latin-1"))) or any(value in text for value in values)
