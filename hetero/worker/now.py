"""Gives `${now:...}` in a trial's config one value, however often the trial is restarted."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.record.files import write_whole
from hetero.worker.context import Context

_NOW = re.compile(r"\$\{\s*now\s*:[^${}]*\}")


def pin_now(config: DictConfig, context: Context) -> None:
    """Fills the resolver's cache: by the clock, or as it was when the checkpoint's run began."""
    content: Any = OmegaConf.to_container(config)
    del content["hydra"]
    uses = set(_uses(content))
    if not uses:
        return
    cache = OmegaConf.get_cache(config)["now"]
    file = context.folder / f".trial{context.trial}-now.json"
    if context.checkpoint and file.is_file():
        cache.update((tuple(arguments), text) for arguments, text in json.loads(file.read_bytes()))
        return
    for use in uses:
        alone = OmegaConf.create({"now": use})
        OmegaConf.copy_cache(from_config=config, to_config=alone)
        OmegaConf.select(alone, "now", throw_on_resolution_failure=False)
        cache.update(OmegaConf.get_cache(alone)["now"])
    if context.rank == 0:
        with contextlib.suppress(OSError):  # a full disk shows at the next checkpoint
            context.folder.mkdir(parents=True, exist_ok=True)
            write_whole(file, json.dumps(list(cache.items())))


def _uses(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield from _NOW.findall(node)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _uses(child)
