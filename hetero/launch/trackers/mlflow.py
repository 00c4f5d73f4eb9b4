"""Tune's MLflow callback, with one run for a trial over all launches. Uses its private table."""

from typing import Any

from ray.air.integrations.mlflow import MLflowLoggerCallback

_TAG = "hetero_run_id"
_CUT_SHORT = "hetero_cut_short"


class MLflowTracker(MLflowLoggerCallback):
    """Reopens a trial's run when the trial starts again, in this launch or a later one."""

    def log_trial_start(self, trial: Any) -> None:
        from mlflow import MlflowClient

        client = MlflowClient()
        wanted = f"tags.{_TAG} = '{trial.run_id}'"
        experiments = [self.mlflow_util.experiment_id]
        earlier = client.search_runs(experiments, wanted) if trial.has_run_before else []
        if earlier:
            # Its params stay as they are, since MLflow refuses to change one.
            self._trial_runs[trial] = earlier[0].info.run_id
            client.update_run(earlier[0].info.run_id, status="RUNNING")
            if _CUT_SHORT in earlier[0].data.tags:
                client.delete_tag(earlier[0].info.run_id, _CUT_SHORT)
        else:
            super().log_trial_start(trial)
            client.set_tag(self._trial_runs[trial], _TAG, trial.run_id)

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        """Tune calls every run FINISHED that hasn't failed, also one that was cut short."""
        from mlflow import MlflowClient

        super().log_trial_end(trial, failed)
        run = self._trial_runs[trial]
        if trial.cut_short:
            MlflowClient().set_tag(run, _CUT_SHORT, trial.cut_short)
        if not (trial.counts or failed):
            MlflowClient().set_terminated(run, "KILLED")
