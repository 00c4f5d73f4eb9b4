"""All secrets here are made up, and have MADEUP in them."""

import json
import re

import hetero
from hetero.views.report import write_report

TASK = """
    import os
    from omegaconf import OmegaConf

    def task(cfg):
        print(OmegaConf.to_yaml(cfg, resolve=True))
        note("got", secrets=[cfg.api_key, cfg.hub_token, cfg.db.url, cfg.from_env])
        if cfg.x == 1:
            raise OSError(f"refused {cfg.from_env} {cfg.hub_token} {cfg.db.url.split(':')[2]}")
        loss = cfg.x + int(cfg.api_key[-1])
        save = lambda folder: (folder / "state").write_text("x")
        hetero.report({"loss": loss, "as": cfg.from_env}, save=save)
"""
CONFIG = {
    "x": 0,
    "api_key": None,
    "hub_token": None,
    "pad_token": "endoftext",
    "from_env": "${oc.env:SERVICE_TOKEN}",
    "defaults": [{"db": "lab"}],
    "hydra": {"sweep": {"subdir": "${hydra.job.override_dirname}"}},
}
URL = "postgres://me:urlMADEUP@db/x"


def leaks(root):
    """The names with a secret, and the files with one that others may read."""
    paths = list(root.rglob("*"))
    shared = [path for path in paths if path.is_file() and path.stat().st_mode & 0o077]
    named = [path for path in paths if "MADEUP" in path.name]
    return named + [path for path in shared if b"MADEUP" in path.read_bytes()]


def test_no_view_shows_a_secret_and_each_later_launch_gets_it(project):
    project.write("conf/db/lab.yaml", f"url: {URL}\n")
    trackers = {"csv": {"_target_": "ray.tune.logger.JsonLoggerCallback"}}
    storage = f"sqlite:///{project.sweep}/optuna.db"
    project.app(TASK, CONFIG, metric="loss", max_failure_rate=1, trackers=trackers, storage=storage)
    project.env["SERVICE_TOKEN"] = "envMADEUP"
    sweep = project.sweep
    given = ["x=0,1", "api_key=keyMADEUP1,keyMADEUP2", "hub_token=hubMADEUP"]
    runs = [project.run(*given, "hydra.sweeper.dry_run=true"), project.run(*given)]
    assert "'hub_token=<secret:hub_token>'" in runs[1].stdout
    assert re.search("only you can read them: .*config.yaml.*manifest.json", runs[1].stdout)
    assert runs[1].column("api_key") == ["<secret:api_key>", "<secret:api_key-2>"] * 2
    assert (sweep / "api_key=secret-api_key-2,hub_token=secret-hub_token,x=0").is_dir()
    project.env["SERVICE_TOKEN"] = "newMADEUP"
    runs += [
        project.hetero("resume", sweep, "--extend", "x=0,1,2").expect(0),
        project.hetero("resume", sweep, "--rerun", "x=2").expect(0),
        project.hetero("reproduce", sweep),
        project.hetero("continue", sweep),
    ]
    got = {tuple(note["secrets"]) for note in project.notes("got")}
    assert len(project.notes("got")) == 10 and got == {
        (f"keyMADEUP{n}", "hubMADEUP", URL, f"{which}MADEUP")
        for n in (1, 2)
        for which in ("env", "new")
    }
    del project.env["SERVICE_TOKEN"]
    write_report(sweep)
    views = (["status"], ["logs", 0], ["table", "--rows", "api_key", "--columns", "x"])
    runs += [project.hetero(name, sweep, *rest) for name, *rest in views]
    for run in runs:
        assert "MADEUP" not in run.expect(0).stdout + run.stderr
    assert "from_env: <secret:SERVICE_TOKEN>" in runs[-2].stdout
    assert "pad_token: endoftext" in runs[-2].stdout
    loaded = hetero.load(sweep)
    assert "MADEUP" not in loaded.results.to_csv() + loaded.history.to_csv() + loaded.best.to_csv()
    assert [path for folder in project.path.glob("sweep*") for path in leaks(folder)] == []
    for name in ("report.html", "results.csv", "optimization_results.yaml", "optuna.db"):
        assert b"MADEUP" not in (sweep / name).read_bytes()
    assert b"envMADEUP" not in (sweep / "journal.jsonl").read_bytes()


def test_a_secret_of_the_shell_closes_only_the_log_that_has_it(project):
    project.env["SERVICE_TOKEN"] = "envMADEUP"
    project.app("import os\ndef task(cfg):\n    print(cfg.x and os.environ['SERVICE_TOKEN'])\n")
    sweep = project.run("x=0").expect(0).folder

    def closed():
        usual = (project.path / "app.py").stat().st_mode & 0o044
        paths = (path for path in sweep.rglob("*") if path.stat().st_mode & 0o044 != usual)
        return sorted(str(path.relative_to(sweep)) for path in paths)

    assert closed() == []
    project.hetero("resume", sweep, "--extend", "x=0,1").expect(0)
    assert closed() == [".secrets.json", "1/stdout.log"]
    page = write_report(sweep).read_text()
    assert "secret:SERVICE_TOKEN" in page and "MADEUP" not in page


def test_a_folder_of_an_earlier_format_is_shown_masked(tmp_path):
    launched = {"keys": ["x"], "arguments": ["x=0", "hub_token=hubMADEUP"], "rerun": ["python"]}
    created = {"point": {"x": 0}, "params": {"x": 0}, "overrides": launched["arguments"]}
    events = [
        {"event": "launched", **launched},
        {"event": "created", "trial": 0, **created, "folder": "0", "seed": 0},
        {"event": "ended", "trial": 0, "status": "failed", "error": "hubMADEUP topMADEUP dbMADEUP"},
        {"event": "finished", "outcome": "done"},
    ]
    manifest = {"format": 2, "command": None, "identity": {}, "code": []}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "journal.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in events))
    (tmp_path / "multirun.yaml").write_text("api_key: topMADEUP")
    (tmp_path / "0/.hydra").mkdir(parents=True)
    (tmp_path / "0/.hydra/config.yaml").write_text("db: {password: dbMADEUP}")
    assert "MADEUP" not in write_report(tmp_path).read_text()
    [error] = hetero.load(tmp_path).results["error"]
    assert error == "<secret:hub_token> <secret:api_key> <secret:db.password>"
