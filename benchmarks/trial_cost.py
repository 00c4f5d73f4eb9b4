"""What each further trivial torch trial costs, beside Tune with a new actor for each trial."""

from benchmarks.stage import further_cost, stage, verdict

SLOTS = 2
STEP = """
def one_step():
    import atexit, torch
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(4)).backward()
    optimizer.step()
    atexit.register(note, "exited")
"""
HETERO = STEP + "\ndef task(cfg): one_step()"
TUNE = (
    STEP
    + """
def task(cfg):
    import ray
    from ray import tune
    ray.init(cfg.address)
    def trial(config):
        one_step()
    class Ends(tune.Callback):
        def on_trial_complete(self, **_): note("ended", time=time.time())
    tune.run(trial, num_samples=cfg.x, reuse_actors=False, verbose=0, callbacks=[Ends()],
             storage_path=str(HERE / "tune"))
"""
)


def main() -> None:
    with stage({"cpu": SLOTS}) as cluster:
        project = cluster.project().app(HETERO, slots=SLOTS, preload="auto")
        done = project.run("x=range(100)").expect(0)
        assert len(project.notes("exited")) == 100
        ours = further_cost([event["time"] for event in done.events("ended")], 10)

        project = cluster.project().app(TUNE, {"x": 12, "address": cluster.address})
        project.env["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        project.command(project.python, "app.py").expect(0)
        theirs = further_cost([note["time"] for note in project.notes("ended")], SLOTS)
    print(f"  seconds a trial on {SLOTS} slots: hetero {ours:.3f}, Tune {theirs:.3f}")
    verdict("cost over Tune's", ours / theirs, 0.1)
