"""A restart at any step changes nothing, with any callback and argument, or it is forbidden."""

import copy
import dataclasses
import itertools
import pickle
import random
import re
import signal
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils.data import Dataset, IterableDataset, Subset
from transformers import (
    BertConfig,
    BertForMaskedLM,
    BertTokenizer,
    DataCollatorForLanguageModeling,
    EarlyStoppingCallback,
    MixtralConfig,
    MixtralForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from transformers.integrations import INTEGRATION_TO_CALLBACK

import hetero
from hetero.integrations import restoring
from tests.integrations.tiny_trainer import (
    BEST,
    EPOCHS,
    ROWS,
    SHORT,
    TINY,
    TOKENS,
    USUAL,
    assert_restarts_change_nothing,
    outcome,
    tiny_trainer,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def keeping_sigterm():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


BUILT_IN = {
    "DefaultFlowCallback": {**SHORT, "logging_strategy": "epoch", "logging_first_step": True},
    "PrinterCallback": {**EPOCHS},
    "ProgressCallback": {"disable_tqdm": False},
    "EarlyStoppingCallback": {**SHORT, **BEST, "best_at": 2}
    | {"callbacks": lambda: [EarlyStoppingCallback(2)]},
    "JITCheckpointCallback": {"enable_jit_checkpoint": True},
    "TensorBoardCallback": {"report_to": "tensorboard"},
}
# They show or send what is logged, and need a service or a notebook for it.
ONLY_WATCH = {"NotebookProgressCallback"} | {
    kind.__name__ for kind in INTEGRATION_TO_CALLBACK.values()
}


def test_every_built_in_callback_is_listed():
    sources = Path(transformers.__file__).parent.rglob("*.py")
    texts = (path.read_text() for path in sources if "models" not in path.parts)
    found = {name for text in texts for name in re.findall(r"(?m)^class (\w+)\(.*Callback\b", text)}
    assert found - {"CallbackHandler"} == BUILT_IN.keys() | ONLY_WATCH
    assert len(ONLY_WATCH) == 15, "does the new integration only watch?"


class Words(Dataset):
    """It draws random numbers for each row that is read."""

    def __init__(self):
        self.own = random.Random(0)

    def __len__(self):
        return 20

    def __getitem__(self, index):
        shift = torch.randint(3, ()).item() + random.randrange(3) + self.own.randrange(3)
        return {**ROWS[index], "input_ids": (TOKENS[index] + shift) % 20}


class Stream(IterableDataset):
    """Each pass has another order."""

    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(random.Random(self.passes).sample(ROWS[:18], 18))


def masked(seed):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmno"]
    tokenizer = BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    rows = [{"input_ids": row.repeat(3)} for row in TOKENS]
    collator = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5, seed=seed)
    return {"train_dataset": rows[:20], "eval_dataset": rows[20:], "data_collator": collator}


def experts():
    sizes = {"num_key_value_heads": 2, "num_local_experts": 2, "pad_token_id": 0}
    return MixtralForSequenceClassification(MixtralConfig(**TINY, **sizes, use_cache=False))


MASKED = {"model": lambda: BertForMaskedLM(BertConfig(**TINY))}
BY_SCORE = {**SHORT, "metric_for_best_model": "score"}
ARGUMENTS = {
    "cosine": {"lr_scheduler_type": "cosine_with_restarts", "warmup_steps": 0.5, "optim": "sgd"},
    "decay": {"lr_scheduler_type": "warmup_stable_decay", "optim": "adafactor"}
    | {"lr_scheduler_kwargs": {"num_decay_steps": 5}, "weight_decay": 0.1},
    "plateau": {**BY_SCORE, "lr_scheduler_type": "reduce_lr_on_plateau", "optim": "adagrad"}
    | {"lr_scheduler_kwargs": {"patience": 1, "mode": "max"}, "best_at": 2},
    "greedy": {**BY_SCORE, "lr_scheduler_type": "greedy", "optim": "rmsprop"}
    | {"lr_scheduler_kwargs": {"patience": 1, "smooth": True, "window_size": 2}},
    "accumulation": {"gradient_accumulation_steps": 2, "eval_steps": 1, "num_train_epochs": 1.5},
    "late": {**SHORT, "eval_delay": 3, "eval_on_start": True, "max_steps": 7},
    "noise": {"neftune_noise_alpha": 5, "include_num_input_tokens_seen": "all", "bf16": True},
    "grouped": {**SHORT, "train_sampling_strategy": "group_by_length"},
    "rebalanced": {"train_sampling_strategy": "batch_rebalance", "data_seed": 1},
    "sequential": {"train_sampling_strategy": "sequential", "dataloader_drop_last": True},
    "unseeded": {**SHORT, "accelerator_config": {"use_seedable_sampler": False}},
    "no skip": {"ignore_data_skip": True},
    "callback states": {**BUILT_IN["EarlyStoppingCallback"], "save_only_model": True}
    | {"restore_callback_states_from_checkpoint": True, "save_total_limit": 1},
    "found batch": {"auto_find_batch_size": True},
    "random rows": {"parts": lambda: {"train_dataset": Words()}},
    "workers": {"parts": lambda: {"train_dataset": Words()}, "dataloader_num_workers": 1},
    "masks": {**MASKED, **SHORT, "parts": lambda: masked(None)},
    "seeded masks": {**MASKED, **SHORT, "parts": lambda: masked(1)},
    "stream": {"parts": lambda: {"train_dataset": Stream()}, "max_steps": 12, "eval_steps": 5},
    "stream by epochs": {**EPOCHS, "parts": lambda: {"train_dataset": Stream()}, "max_steps": 12},
    "renamed weights": {"model": experts},
}
FORBIDDEN = {
    "dataloader_persistent_workers": {"dataloader_persistent_workers": True},
    "dataloader_in_order": {"dataloader_in_order": False},
}
# The arguments that no case above sets. They keep nothing from one update to the next.
STATELESS = """
activation_checkpointing activation_checkpointing_kwargs adam_beta1 adam_beta2 adam_epsilon
average_tokens_across_devices batch_eval_metrics bf16_full_eval dataloader_multiprocessing_context
dataloader_pin_memory dataloader_prefetch_factor ddp_backend ddp_broadcast_buffers ddp_bucket_cap_mb
ddp_find_unused_parameters ddp_static_graph ddp_timeout debug do_eval do_predict do_train
eval_accumulation_steps eval_do_concat_batches eval_use_gather_object fp16_full_eval
full_determinism gradient_checkpointing gradient_checkpointing_kwargs greater_is_better
hub_always_push hub_model_id hub_private_repo hub_revision hub_strategy hub_token
include_for_metrics label_names label_smoothing_factor length_column_name liger_kernel_config
local_rank log_level log_level_replica log_on_each_node logging_nan_inf_filter max_grad_norm
optim_args optim_target_modules output_dir per_device_eval_batch_size prediction_loss_only project
push_to_hub remove_unused_columns resume_from_checkpoint run_name save_on_each_node save_steps seed
skip_memory_metrics tf32 torch_compile torch_compile_backend torch_compile_mode
torch_empty_cache_steps trackio_bucket_id trackio_space_id trackio_static_space_id use_cache
use_liger_kernel
"""
NEED_A_GPU = {"fp16", "fsdp", "fsdp_config", "deepspeed", "parallelism_config"}


def test_every_training_argument_is_listed():
    tried = set().union(USUAL, *BUILT_IN.values(), *ARGUMENTS.values(), *FORBIDDEN.values())
    names = {field.name for field in dataclasses.fields(TrainingArguments)}
    assert names - tried - NEED_A_GPU == set(STATELESS.split())


class Unfreeze(TrainerCallback):
    def on_train_begin(self, args, state, control, model, **_):
        model.bert.requires_grad_(False)

    def on_step_end(self, args, state, control, model, **_):
        if state.global_step == 3:
            model.bert.requires_grad_(True)
            model.dropout.p = 0.4


class Average(TrainerCallback):
    """Ends on an average of the weights, drawn towards those that it began with."""

    def on_train_begin(self, args, state, control, model, **_):
        self.first = model.classifier.weight.detach().clone()
        self.average = copy.deepcopy(model)
        self.model = model

    def on_step_end(self, args, state, control, **_):
        for mean, now in zip(self.average.parameters(), self.model.parameters(), strict=True):
            mean.data.lerp_(now.data, 0.5)

    def on_train_end(self, args, state, control, **_):
        self.model.load_state_dict(self.average.state_dict())
        self.model.classifier.weight.data += self.first


class EachEpoch(TrainerCallback):
    def __init__(self):
        self.epochs = []

    def on_epoch_begin(self, args, state, control, model, optimizer, **_):
        self.epochs.append(torch.rand(1).item())
        model.classifier.weight.data *= 0.9
        optimizer.param_groups[0]["eps"] *= 100

    def on_epoch_end(self, args, state, control, model, **_):
        model.classifier.bias.data += sum(self.epochs)


class ShortEpochs(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_epoch_stop = state.global_step == 2


class Annealed(Trainer):
    calls = 0

    def compute_loss(self, model, *given, **named):
        self.calls += model.training
        found = super().compute_loss(model, *given, **named)
        return found * self.calls if model.training else found


SCRIPTS = {
    "unfreezing": {"callbacks": lambda: [Unfreeze()]},
    "averaging": {"callbacks": lambda: [Average()]},
    "each epoch": {**SHORT, "callbacks": lambda: [EachEpoch()]},
    "short epochs": {**SHORT, "callbacks": lambda: [ShortEpochs(), EachEpoch()]},
    "subclass": {"kind": Annealed},
}
CASES = BUILT_IN | ARGUMENTS | SCRIPTS


@pytest.mark.parametrize("name", CASES)
def test_a_restart_at_any_step_changes_nothing(attempt, tmp_path, name):
    assert_restarts_change_nothing(attempt, tmp_path, **CASES[name])


@pytest.mark.parametrize("name", FORBIDDEN)
def test_a_loader_that_no_checkpoint_holds_forbids_restarts(attempt, tmp_path, name):
    trial = attempt()
    brief = {"dataloader_num_workers": 2, "num_train_epochs": 0}
    tiny_trainer(tmp_path, **brief, **FORBIDDEN[name]).train()
    assert name in trial.forbidden


class Cycle(TrainerCallback):
    def __init__(self):
        self.rows = (row for row in itertools.cycle(ROWS))


class Hook(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        if state.global_step == 1:
            self.handle = model.classifier.register_forward_hook(lambda *given: 2 * given[-1])


class NewGroup(TrainerCallback):
    def on_step_end(self, args, state, control, optimizer, **_):
        if state.global_step == 1:
            optimizer.param_groups[0]["params"].append(torch.nn.Parameter(torch.zeros(1)))


@pytest.mark.parametrize(
    ("kind", "named"), [(Cycle, "Cycle.rows"), (Hook, "Hook.handle"), (NewGroup, "groups")]
)
def test_state_that_cant_be_saved_forbids_restarts(attempt, tmp_path, kind, named):
    trial = attempt()
    tiny_trainer(tmp_path, callbacks=lambda: [kind()], max_steps=5).train()
    assert named in trial.forbidden
    trial = attempt(1)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, callbacks=lambda: [kind()], max_steps=5).train()
    assert named in trial.began_again


class Rotated(IterableDataset):
    def __init__(self, by):
        self.by = by

    def __iter__(self):
        return iter(ROWS[self.by :] + ROWS[: self.by])


def split(by):
    return Subset(ROWS, list(range(by, by + 20)))


@pytest.mark.parametrize(
    ("data", "options"), [(Rotated, {}), (split, EPOCHS), (lambda by: ROWS[by : by + 20], EPOCHS)]
)
def test_data_that_differ_at_each_start_make_the_trial_begin_again(
    attempt, tmp_path, data, options
):
    attempt()
    tiny_trainer(tmp_path, parts=lambda: {"train_dataset": data(0)}, max_steps=5, **options).train()
    trial = attempt(1)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(
            tmp_path, parts=lambda: {"train_dataset": data(1)}, max_steps=5, **options
        ).train()
    assert trial.began_again.startswith("The training data")


def test_a_task_with_several_trains_runs_them_all_and_begins_again(attempt, tmp_path):
    trial = attempt()
    found = [outcome(tiny_trainer(tmp_path, **EPOCHS)) for _ in range(2)]
    assert found[0] == found[1] and [report["total"] for report in trial] == [2, 2, 4, 4]
    assert "train more than once" in trial.forbidden

    trial = attempt(3)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, **EPOCHS).train()
    assert "train more than once" in trial.began_again

    # At the first one's steps nothing was known yet. The second doesn't load that checkpoint.
    attempt(1)
    assert [outcome(tiny_trainer(tmp_path, **EPOCHS)) for _ in range(2)] == found


class Endless(IterableDataset):
    """Each pass goes on where the one before has ended."""

    def __init__(self):
        self.rows = (row for row in itertools.cycle(ROWS))

    def __iter__(self):
        return itertools.islice(self.rows, 8)


def test_a_stream_whose_place_cant_be_saved_trains_and_forbids_restarts(attempt, tmp_path):
    trial = attempt()
    tiny_trainer(tmp_path, parts=lambda: {"train_dataset": Endless()}, max_steps=4).train()
    assert len(trial) == 1 and "train_dataset.rows" in trial.forbidden


def test_a_trial_that_begins_again_doesnt_resume_from_its_own_earlier_files(attempt, tmp_path):
    def updates(number, resumed):
        reports = attempt(attempt=number)
        own = {"output_dir": tmp_path / "own", "save_strategy": "steps", "save_steps": 4}
        tiny_trainer(tmp_path, **own).train(resumed)
        return [report["global_step"] for report in reports]

    saved = str(tmp_path / "own" / "checkpoint-4")
    assert updates(0, None) == updates(1, True) == updates(2, saved) == [4, 8, 10]
    assert updates(2, saved) == [8, 10], "this attempt has written it"


class OwnReports(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 1:
            hetero.report({"own": 1}, save=lambda folder: None)


def test_a_scripts_own_reports_count_as_steps_and_their_checkpoints_arent_resumed(
    attempt, tmp_path
):
    trial = attempt()
    tiny_trainer(tmp_path, callbacks=lambda: [OwnReports()]).train()
    assert [report["total"] for report in trial] == [None, 4, 4, 4]
    trial = attempt(1)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, callbacks=lambda: [OwnReports()]).train()
    assert "save= of its own" in trial.began_again


def test_a_trainer_with_a_train_of_its_own_stops_the_sweep(attempt, tmp_path):
    class Own(Trainer):
        def train(self):
            return self._inner_training_loop(args=self.args)

    trial = attempt()
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, kind=Own).train()
    assert "Call hetero.report yourself" in trial.refusal


def test_the_speeds_of_a_restarted_run_count_the_time_before_it(attempt, tmp_path):
    attempt()
    tiny_trainer(tmp_path).train()
    path = tmp_path / "1" / "hetero.pickle"
    saved = pickle.loads(path.read_bytes())
    assert saved["seconds"] > 0
    path.write_bytes(pickle.dumps({**saved, "seconds": 1e9}))
    attempt(1)
    assert tiny_trainer(tmp_path).train().metrics["train_runtime"] > 1e9


def test_a_signal_stays_the_sweeps_under_jit_checkpoints(attempt, tmp_path):
    attempt(stop_at=1)
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, enable_jit_checkpoint=True).train()
    assert signal.getsignal(signal.SIGTERM) is handler


@pytest.mark.parametrize("options", [BUILT_IN["EarlyStoppingCallback"], SHORT, EPOCHS])
def test_a_checkpoint_of_the_first_format_resumes(attempt, tmp_path, options):
    unbroken = attempt()
    expected = outcome(tiny_trainer(tmp_path, **options))
    for step in range(1, len(unbroken) + 1):
        folder = tmp_path / str(step)
        for path in [*folder.rglob("hetero_weights.pt"), folder / "hetero.rank0.pickle"]:
            path.unlink()
        saved = pickle.loads((folder / "hetero.pickle").read_bytes())
        (folder / "hetero.pickle").write_bytes(pickle.dumps(dict(list(saved.items())[:9])))
        reports = attempt(step)
        assert outcome(tiny_trainer(tmp_path, **options)) == expected, step
        assert (reports, reports.remarks) == (unbroken[step:], []), step


class LastWeights(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        self.last = model.classifier.weight.detach().clone()


def test_only_new_tensors_keep_a_trial_from_going_on_from_the_cpu_on_a_card(
    attempt, tmp_path, monkeypatch
):
    attempt()
    tiny_trainer(tmp_path, callbacks=lambda: [Average(), LastWeights()]).train()
    monkeypatch.setattr(restoring, "came_to_card", lambda saved: True)
    restarted = attempt(1)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, callbacks=lambda: [Average(), LastWeights()]).train()
    assert restarted.began_again.startswith("LastWeights.last has tensors from a run on the CPU")
