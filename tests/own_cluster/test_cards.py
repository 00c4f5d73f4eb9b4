"""Through the real commands, with a stand-in for NVML and the CPU build of torch."""

import json
import os

import pytest
import torch

from tests.harness import ROOT
from tests.views.pages import inside

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(torch.version.cuda), reason="needs a CPU build of torch"),
]


def with_cards(project, cards):
    project.env |= {"CARDS": cards, "LOAD": str(project.path / "load.json")}
    project.env["XDG_STATE_HOME"] = str(project.path / "state")
    return project.on_path(ROOT / "tests/hosts/nvml")


def test_a_lost_card_and_one_that_torch_cant_use_leave_the_sweep_the_cpu(alone):
    body = """
        def task(cfg):
            import torch
            return torch.ones(1, device=hetero.get_context().device).item()
    """
    done = with_cards(alone, "A:-15,B:8192").app(body, preload=["torch"]).run("x=0,1,2").expect(0)
    assert done.column("value") == ["1.0"] * 3 and set(done.column("group")) == {"cpu"}
    for words in ("Card 0 of", "is a CPU build", "Cure: install", "goes on with the CPU"):
        assert words in done.stdout


def test_a_sweep_keeps_off_a_colleagues_card_gives_a_drained_one_back_and_records_load(alone):
    body = """
        def task(cfg):
            context, card = hetero.get_context(), os.environ["CUDA_VISIBLE_DEVICES"]
            note("began", card=card, step=context.step, loaded=bool(context.checkpoint))
            while card == "1":
                time.sleep(0.1)
                hetero.report({}, save=lambda folder: None)
            return 1.0
    """
    project = with_cards(alone, "A:8192,A:8192,A:8192")
    project.write("load.json", json.dumps({"0": [99, {os.getpid(): 1000}], "1": [20, {}]}))
    sweep = project.app(body, cluster={"groups": {"A": {"gpu": 1}}}).start("x=0")
    sweep.until(lambda: project.notes("began"))
    assert "no such card" in project.hetero("node", "drain", "--card", "3").refusal()
    assert "for 4 h" in project.hetero("node", "drain", "--card", "1", "--for", "4h").stdout
    done = sweep.wait().expect(0)
    first, second = project.notes("began")
    assert (first["card"], second["card"]) == ("1", "2")
    assert second["step"] == len(done.events("reported")) > 0
    assert "busy for 20% of that" in done.stdout and "used last" in done.stdout
    assert inside(done.folder / "report.html")["head"]["use"]["cards"]
    assert "Nothing is drained" in project.hetero("node", "undrain").expect(0).stdout


def test_the_doctor_names_what_fails_and_what_it_has_skipped(alone):
    report = json.loads(
        with_cards(alone, "A:-15,B:8192").hetero("doctor", "--json").expect(1).stdout
    )
    found = {check["name"]: check for check in report["checks"]}
    failed = {
        name for name, check in found.items() if check["status"] == "failed" and check["cure"]
    }
    assert failed == {"card 0", "torch", "card 1"} and not report["ok"]
    assert [found[name]["status"] for name in ("cpu ranks", "share")] == ["ok", "skipped"]


def test_real_cards_are_not_taken_for_declared_ones(alone):
    """Before 2.56, Ray hides all cards from an actor without a GPU: see test_oldest_ray.py."""
    body = """
        def task(cfg):
            note("ran", device=hetero.get_context().device, card=os.environ["CUDA_VISIBLE_DEVICES"])
    """
    project = with_cards(alone, "A:8192,A:8192").app(body)
    project.env["CUDA_VISIBLE_DEVICES"] = "1"
    done = project.run("x=0").expect(0)
    assert [(note["device"], note["card"]) for note in project.notes("ran")] == [("cuda:0", "1")]
    assert "declared" not in done.stdout


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES is ''"), ("CARDS", "agents don't find card 0")],
)
def test_the_doctor_fails_where_a_sweeps_agent_cannot_see_the_cards(alone, variable, cause):
    only_in_rays_workers = f"""
        import os, sys
        if any(word.endswith("default_worker.py") for word in sys.orig_argv):
            os.environ["{variable}"] = ""
    """
    alone.write("site/sitecustomize.py", only_in_rays_workers)
    project = with_cards(alone, "A:8192").on_path(alone.path / "site")
    report = json.loads(project.hetero("doctor", "--json").expect(1).stdout)
    found = {check["name"]: check for check in report["checks"]}
    assert (found["driver"]["status"], found["ray"]["status"]) == ("ok", "failed")
    assert cause in found["ray"]["detail"] and "card 0" not in found
