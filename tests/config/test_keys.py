import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hetero
from hydra_plugins import hetero_plugin

NEW_KEYS = {
    "settings.py": (
        "    move: bool =",
        'patience: float = setting("2m", values.duration, AtResume.SAME, tuner=TunerCannot("wait"))',
        "nice: int = setting(0, values.whole, AtResume.MAY_DIFFER)",
    ),
    "cluster.py": (
        "    busy_cards: str =",
        'zone: str | None = setting(None, or_null(values.text), tuner=TunerCannot("pick a zone"))',
    ),
    "slurm.py": ("    jobs: int =", 'nice: int | None = _sbatch("nice", or_null(values.whole))'),
}
PROBE = """
import json, sys
from hydra_plugins.hetero_plugin.config import SWEEPER
seen = {"imported": [name for name in ("hetero", "pydantic") if name in sys.modules]}

from omegaconf import OmegaConf
from hetero.config.settings import read_settings
from hetero.config.slurm import OPTIONS
from hetero.config.space.dimensions import Space
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.launch import identity, tuner_limits

config = OmegaConf.create({"hydra": {"sweeper": {}, "job": {"name": "a", "config_name": "c"}}})

def study(**keys):
    return Study(read_settings(keys), Space((), ()), None, (), ())

def refusal(**keys):
    try:
        tuner_limits.check_settings(study(**keys), resumed=False)
    except UsageError as error:
        return str(error)

print(json.dumps({
    **seen,
    "hydra": [SWEEPER["patience"], SWEEPER["cluster"]["zone"]],
    "read": [study().settings.patience, study(Patience="1h").settings.patience],
    "sbatch": OPTIONS["nice"],
    "may differ": identity.MAY_DIFFER,
    "identity": [identity.identity(s, config) for s in (study(), study(patience=9, nice=1))],
    "refusals": [refusal(), refusal(patience="x"), refusal(patience=9), refusal(cluster={"zone": "b"})],
}))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What a copy of hetero, laid out as installed, makes of keys that each got one new line."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(Path(hetero.__file__).parent, site / "hetero")
    shutil.copytree(Path(hetero_plugin.__file__).parent, site / "hydra_plugins/hetero_plugin")
    for name, (neighbour, *fields) in NEW_KEYS.items():
        file = site / "hetero/config" / name
        added = "".join(f"    {field}\n" for field in fields)
        file.write_text(file.read_text().replace(neighbour, added + neighbour))
    environment = {**os.environ, "PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", PROBE], cwd=site, env=environment)
    return json.loads(output)


def test_hydra_learns_of_a_new_key_without_importing_hetero(seen):
    assert (seen["hydra"], seen["imported"]) == (["2m", None], [])


def test_a_new_key_is_read_and_checked(seen):
    assert seen["read"] == [120, 3600]
    assert seen["refusals"][1].startswith("patience is 'x', but must be a time")
    assert seen["sbatch"] == "nice"


def test_a_new_key_is_in_the_identity_only_if_it_must_not_differ_and_is_set(seen):
    default, changed = seen["identity"]
    assert "patience" not in default
    assert changed == {**default, "patience": 9}
    assert "nice" in seen["may differ"] and "patience" not in seen["may differ"]


def test_the_tuner_refuses_a_new_key_that_says_so(seen):
    default, _, patience, zone = seen["refusals"]
    assert default is None
    assert "can't wait, as patience needs" in patience
    assert "can't pick a zone, as cluster.zone needs" in zone
