"""Types each guide's commands, as a reader would, and looks for the output that the page shows."""

import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.docs.pages import DOCS, GUIDES, INTERRUPT, File, blocks, missing, name, steps
from tests.harness import HETERO, MODELS, ROOT, Running, require

pytestmark = pytest.mark.slow

# These need a second shell or a browser, and are not typed here.
ELSEWHERE = {"start/first-sweep.md", "guides/watch.md", "guides/steering.md"}
PAGES = [name(page) for page in GUIDES if name(page) not in ELSEWHERE]
# This one starts its own Ray, as printed. The others run on the LocalBackend.
OWN_RAY = "start/ready-made.md"
PRETRAINED = "guides/reviewers.md"
# These keep the cluster that they print. The others get two slots of the lab.
OWN_NODES = ["start/tutorial.md", "guides/gpus.md", "guides/python.md", "guides/slurm.md"]
# Added to a page's sweeps, to keep them short.
SMALLER = {
    "start/tutorial.md": "hydra.sweeper.n_trials=2 hydra.sweeper.repeats=2 trainer.epochs=3",
    "guides/good-model.md": "trainer.epochs=4",
    "guides/gpus.md": "trainer.epochs=3",
    "guides/frameworks.md": "hydra.sweeper.n_trials=1",
    "guides/reviewers.md": (
        "hydra.sweeper.n_trials=2 hydra.sweeper.repeats=2 data.rows=16 args.num_train_epochs=2"
    ),
    "guides/wrapping.md": "hydra.sweeper.n_trials=1",
}
# The lines whose numbers are compared too: counts, and the results of plain arithmetic.
COUNTS = r"\d+ trials: |hetero: \d+ trials(?!.*Resuming)"
PLANS = r" +#SBATCH| +\w+: \d+ trials? at once|\w: a card of"
ARITHMETIC = {"guides/resume.md": r"Best: ", "guides/python.md": r"[\[{]"}
PROGRAMS = {"python": sys.executable, "hetero": HETERO}
CARDS = "emulate=[{cpu:16,gpus:[RTX-3090,RTX-3090]},{cpu:4,gpus:[GTX-1080]}]"


class Reader:
    """A shell in a clone, or in an empty folder if the page brings its own app."""

    def __init__(self, project, page):
        self.project, self.page = project, page
        project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
        same_size = "n_trials" not in SMALLER.get(page, "")
        self.exact = "|".join(filter(None, [PLANS, same_size and COUNTS, ARITHMETIC.get(page)]))
        self.steps = list(steps(DOCS / page))
        if page == PRETRAINED:
            require(not MODELS.is_dir() and "needs a pretrained model: make models")
        if not any(isinstance(step, File) and step.name.endswith(".py") for step in self.steps):
            shutil.copy(ROOT / "train.py", project.warm().path)
            for folder in ("conf", "examples"):
                shutil.copytree(ROOT / folder, project.path / folder)

    def start(self, line):
        """A line that needs no shell can start from the fork server."""
        program, *words = shlex.split(line)
        if program not in PROGRAMS or set(line) & set("$|&<>*#"):
            return Running(["bash", "-c", f"exec {line}"], self.project)
        return Running([PROGRAMS[program], *words], self.project)

    def read(self):
        assert any(getattr(step, "output", None) for step in self.steps)
        for step in self.steps:
            self.follow(step)

    def follow(self, step):
        if isinstance(step, File):
            self.project.write(step.name, step.text)
        elif step.line.startswith("cd "):
            self.project.path = (self.project.path / step.line[3:]).resolve(strict=True)
        else:
            self.type(step)

    def type(self, command):
        added = SMALLER.get(self.page, "").split()
        added += self.project.on_slots(2) if self.project.address else []
        running = self.start(
            f"{command.line} {shlex.join(added) if ' -m ' in command.line else ''}"
        )
        status = int(any(re.match(r"\d+ trials: .*failed", line) for line in command.output))
        if INTERRUPT in command.output:
            before = "".join(command.output[: command.output.index(INTERRUPT)])
            running.until(lambda: running.stdout.count("completed") >= before.count("completed"))
            running.process.send_signal(signal.SIGINT)
            status = 130
        done = running.wait().expect(status)
        printed = done.stdout + done.stderr
        for override in added:  # the winner's command repeats them
            printed = printed.replace(f" {override}", "")
        assert missing(command.output, printed, self.exact) == [], printed

    def plan(self, line):
        done = self.start(f"{line} hydra.sweeper.dry_run=true").wait().expect(0)
        assert "A dry run" in done.stdout


def test_the_ready_made_experiment_does_what_it_shows_on_its_own_ray(alone):
    Reader(alone, OWN_RAY).read()


@pytest.mark.parametrize("page", [page for page in PAGES if page != OWN_RAY])
def test_a_guide_does_what_it_shows(new_desktop, new_project, page):
    Reader(new_desktop() if page in OWN_NODES else new_project(), page).read()


def sweeps_without_output(page):
    texts = [text for language, text in blocks(DOCS / page) if language == "sh"]
    return [line for text in texts for line in text.splitlines() if line.startswith("python ")]


@pytest.mark.parametrize("page", [page for page in PAGES if sweeps_without_output(page)])
def test_the_sweeps_that_a_guide_only_names_pass_a_dry_run(desktop, page):
    reader = Reader(desktop, page)
    for step in reader.steps:
        if isinstance(step, File):
            reader.follow(step)
    for line in sweeps_without_output(page):
        reader.plan(f"{line} 'cluster.{CARDS}'" if "cluster=gpu_and_cpu" in line else line)
    if page == "guides/gpus.md":
        reader.plan(f"python train.py -m cluster=mine '+cluster.{CARDS}'")
