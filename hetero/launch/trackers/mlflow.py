"""Tune's MLflow callback with its options, and with one run for a trial over all launches."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.utils import flatten_dict

from hetero.launch.trackers.names import MLFLOW, digest, renamed
from hetero.record.masking import file_has_secret
from hetero.search.interface import STEP_KEY
from hetero.secrets import active_secrets

_TAG = "hetero_run_id"
_CUT_SHORT = "hetero_cut_short"
_VOID = "hetero_void"
_LONGEST_VALUE = 5000
_SLOWEST_BYTES_A_SECOND = 1e6


class MLflowTracker(MLflowLoggerCallback):
    """Reopens a trial's run when the trial starts again, in this launch or a later one."""

    on_progress: Callable[[float], None] = staticmethod(lambda seconds: None)

    def setup(self, *arguments: Any, **options: Any) -> None:
        from mlflow import MlflowClient

        super().setup(*arguments, **options)
        self._client = MlflowClient()
        self._runs: dict[Any, str] = {}
        # The params that each run has. MLflow refuses to change one.
        self._params: dict[Any, dict[str, str]] = {}
        # What the server has yet to take, as a name, a value and a step.
        self._unsent = defaultdict[Any, deque[tuple[str, float, int]]](deque)
        self._texts = defaultdict[Any, dict[str, Any]](dict)

    def log_trial_start(self, trial: Any) -> None:
        self._open(trial)

    def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
        for name, value in result.items():
            if isinstance(value, int | float):
                self._unsent[trial].append((name, float(value), result[STEP_KEY]))
            elif value is not None:
                self._texts[trial][name] = value
        self._send(trial)

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        """Tune calls every run FINISHED that hasn't failed, also one that was cut short."""
        run = self._send(trial)
        if not self._params[trial]:
            self._log_params(trial, run)
        tags = {f"metric.{name}": value for name, value in self._texts.pop(trial, {}).items()}
        for name, text in _as_params(trial.config).items():
            if self._params[trial].get(name, text) != text:  # as after a clone
                tags[f"final.{name}"] = text
        if trial.cut_short:
            tags[_CUT_SHORT] = trial.cut_short
        self._set_tags(run, tags)
        status = "FINISHED" if trial.counts else "KILLED"
        self._client.set_terminated(run, "FAILED" if failed else status)
        if self.should_save_artifact:
            self._save_artifacts(run, Path(trial.local_path))
        del self._runs[trial], self._params[trial], self._unsent[trial]

    def mark_void(self, run_ids: Iterable[str]) -> None:
        """The runs of the trials that `--rerun` makes anew must not pass for results."""
        for run_id in run_ids:
            for run in self._find(run_id):
                self._client.set_tag(run.info.run_id, _VOID, "its trial was run again")
                self._client.set_terminated(run.info.run_id, "KILLED")

    def _find(self, run_id: str) -> list[Any]:
        experiments = [self.mlflow_util.experiment_id]
        return list(self._client.search_runs(experiments, f"tags.{_TAG} = '{run_id}'"))

    def _open(self, trial: Any) -> str:
        """Gives the trial's run. After a failure, the next call tries again."""
        if trial in self._runs:
            return self._runs[trial]
        earlier = self._find(trial.run_id) if trial.has_run_before else []
        trial.has_run_before = True
        if earlier:
            run = earlier[0]
            self._client.update_run(run.info.run_id, status="RUNNING")
            if _CUT_SHORT in run.data.tags:
                self._client.delete_tag(run.info.run_id, _CUT_SHORT)
        else:
            tags = {"trial_name": str(trial), _TAG: trial.run_id}
            run = self._client.create_run(self.mlflow_util.experiment_id, None, tags, str(trial))
        own: str = run.info.run_id
        self._set_tags(own, active_secrets().mask_all(dict(self.tags or {})))
        self._params[trial] = run.data.params
        if not (run.data.params or self.log_params_on_trial_end):
            self._log_params(trial, own)
        self._runs[trial] = own
        return own

    def _send(self, trial: Any) -> str:
        run = self._open(trial)
        unsent = self._unsent[trial]
        while unsent:
            name, value, step = unsent[0]
            _log(partial(self._client.log_metric, run, step=step), name, value)
            unsent.popleft()
            self.on_progress(0)
        return run

    def _log_params(self, trial: Any, run: str) -> None:
        self._params[trial] = _as_params(trial.config)
        for name, text in self._params[trial].items():
            _log(partial(self._client.log_param, run), name, text)

    def _set_tags(self, run: str, tags: dict[str, Any]) -> None:
        for name, value in tags.items():
            _log(partial(self._client.set_tag, run), _fit(name), _as_text(value))

    def _save_artifacts(self, run: str, folder: Path) -> None:
        secrets = active_secrets()
        for file in folder.rglob("*"):
            if file.is_file() and not (secrets and file_has_secret(file, secrets)):
                self.on_progress(file.stat().st_size / _SLOWEST_BYTES_A_SECOND)
                inside = file.parent.relative_to(folder)
                self._client.log_artifact(run, str(file), str(inside) if inside.name else None)


def _log(log: Callable[[str, Any], object], name: str, value: Any) -> None:
    try:
        log(name, value)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        log(renamed(name), value)  # in a file store, `loss` and `loss/train` need the same path


def _as_params(config: dict[str, Any]) -> dict[str, str]:
    given = {name: "{}" if value == {} else value for name, value in config.items()}
    return {_fit(name): _as_text(value) for name, value in flatten_dict(given).items()}


def _fit(name: object) -> str:
    return MLFLOW.fit(str(name))


def _as_text(value: Any) -> str:
    """MLflow would cut a long one, and two that begin alike would be the same."""
    text = str(value).encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 9]}...{digest(text)}"
