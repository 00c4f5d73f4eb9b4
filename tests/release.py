"""The last release's source, from the repository's history."""

import subprocess

from tests.harness import ROOT

RELEASE = "be16184"


def check_out(folder):
    """False in a checkout without that history."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode == 0:
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return archive.returncode == 0
