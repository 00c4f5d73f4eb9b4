"""The source of the releases, from the repository's history, and the folders that they wrote."""

import subprocess

from tests.harness import ROOT

FIRST_RELEASE = "be16184"
RELEASE = "4e7dbc6"


def check_out(folder, commit=RELEASE):
    """Writes that commit's files into the folder. False in a checkout without that history."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode == 0:
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return archive.returncode == 0


def extract(archive, folder, *names):
    """With tar, since `tarfile` takes a filter only from Python 3.11.4, and later warns without."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "--no-same-owner", "-xf", archive, "-C", folder, *names], check=True)
