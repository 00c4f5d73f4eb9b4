import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from hetero.integrations.gradients import per_sample_gradients
from hetero.training.models import CNN, MLP

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")

X = torch.randn(7, 3, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(7) % 3
TOKENS = torch.arange(21).reshape(7, 3) % 5


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


class Custom(nn.Module):
    """Runs `forward(layer, *inputs)`."""

    def __init__(self, forward, layer=None):
        super().__init__()
        self.run, self.layer = forward, layer

    def forward(self, *args, **kwargs):
        return self.run(self.layer, *args, **kwargs)


def classifier(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 3))


def recurrent(kind, state=lambda x: None):
    return Custom(lambda layer, x: layer(x, state(x))[0], kind(4, 4, batch_first=True))


def tied():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    return classifier(first, nn.Tanh(), second)


def listed_twice():
    layer = nn.Linear(4, 4)
    return classifier(layer, nn.Tanh(), layer)


def loop(model, x, y):
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    rows = [
        torch.autograd.grad(cross_entropy(model(one[None]), label[None]), list(trainable.values()))
        for one, label in zip(x, y, strict=True)
    ]
    return dict(zip(trainable, map(torch.stack, zip(*rows, strict=True)), strict=True))


MODELS = {
    "mlp": lambda: MLP((3, 4), 3),
    "cnn": lambda: CNN((3, 4), 3),
    "norms": lambda: classifier(nn.GroupNorm(1, 3), nn.LayerNorm(4), nn.InstanceNorm1d(3)),
    "batch_norm_in_eval": lambda: classifier(nn.BatchNorm1d(3).eval()),
    "attention": lambda: classifier(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)),
    "lstm": lambda: classifier(recurrent(nn.LSTM)),
    "gru_with_a_state": lambda: classifier(recurrent(nn.GRU, lambda x: x.new_zeros(1, len(x), 4))),
    "frozen_layer": lambda: classifier(nn.Linear(4, 4).requires_grad_(False)),
    "tied_weights": tied,
    "layer_listed_twice": listed_twice,
}


@pytest.mark.parametrize("name", MODELS)
def test_gradients_equal_a_loop_over_samples_and_leave_the_model_as_it_was(name):
    model = MODELS[name]()
    before = list(model.parameters())
    found = per_sample_gradients(model, cross_entropy, X, Y)
    assert all(a is b and a.grad is None for a, b in zip(before, model.parameters(), strict=True))
    assert not any(each.requires_grad for each in found.values())
    assert_close(found, loop(model, X, Y))


def test_embeddings_of_whole_numbers_have_gradients():
    model = classifier(nn.Embedding(5, 4, padding_idx=0))
    assert_close(per_sample_gradients(model, cross_entropy, TOKENS, Y), loop(model, TOKENS, Y))


@pytest.mark.parametrize("chunk_size", [None, 3])
def test_gradients_of_inputs_equal_those_of_the_summed_loss(chunk_size):
    model, x = CNN((3, 4), 3), X.clone().requires_grad_()
    found = per_sample_gradients(model, cross_entropy, x, Y, wrt="inputs", chunk_size=chunk_size)
    assert x.grad is None and not found.requires_grad
    assert_close(found, torch.autograd.grad(cross_entropy(model(x), Y, reduction="sum"), x)[0])


def test_several_inputs_and_targets_keep_their_form():
    model = Custom(lambda _, tokens, x: x.sum(dim=2) * tokens)
    weights = torch.arange(7.0)

    def gradients(inputs):
        def loss(output, y, weight):
            return output.sum(dim=1) * y * weight

        return per_sample_gradients(model, loss, inputs, Y, weights, wrt="inputs")

    expected = (TOKENS * (Y * weights)[:, None])[..., None].expand_as(X)
    assert_close(gradients((TOKENS, X)), (None, expected))
    assert_close(gradients({"x": X, "tokens": TOKENS}), {"x": expected, "tokens": None})


@pytest.mark.parametrize(("chunk_size", "passes"), [(1, 7), (3, 3), (7, 1), (99, 1)])
def test_chunks_give_the_same_gradients_in_more_passes(chunk_size, passes):
    model, calls = MLP((3, 4), 3), []
    expected = loop(model, X, Y)
    model.register_forward_hook(lambda *_: calls.append(1))
    assert_close(per_sample_gradients(model, cross_entropy, X, Y, chunk_size=chunk_size), expected)
    assert len(calls) == passes


def test_no_samples_give_no_rows():
    found = per_sample_gradients(nn.Linear(4, 2), torch.sum, X[:0])
    assert_close(found, {"weight": torch.empty(0, 2, 4), "bias": torch.empty(0, 2)})


def test_unused_and_equal_gradients_can_be_scaled_in_place():
    shifts = nn.ParameterDict({name: torch.zeros(1, 3, 4) for name in ("a", "b", "unused")})
    model = Custom(lambda shift, x: x + shift["a"] + shift["b"], shifts)
    found = per_sample_gradients(model, lambda output: output.square().sum(), X)
    for each in found.values():
        each.mul_(0.5)
    assert_close(list(found.values()), [X[:, None], X[:, None], 0 * X[:, None]])


def test_each_sample_gets_its_own_dropout_mask():
    found = per_sample_gradients(nn.Dropout(), torch.sum, torch.ones(2, 99), wrt="inputs")
    assert not torch.equal(found[0], found[1])


def test_buffers_stay_as_they_were():
    counter = nn.Linear(4, 4)
    counter.register_buffer("calls", torch.zeros(()))
    model = Custom(lambda layer, x: layer(x) * layer.calls.add_(1), counter)
    found = per_sample_gradients(model, torch.sum, X)
    assert counter.calls == 0
    assert_close(found["layer.bias"], torch.full((7, 4), 3.0))


def test_compiled_model_gives_gradients_under_its_own_names():
    model = MLP((3, 4), 3)
    compiled = torch.compile(model, backend="eager")
    found = per_sample_gradients(compiled, cross_entropy, X, Y)
    assert list(found) == [name for name, _ in compiled.named_parameters()]
    assert_close(list(found.values()), list(loop(model, X, Y).values()))


@pytest.mark.parametrize(
    ("layer", "explanation"),
    [
        (nn.BatchNorm1d(3), r"'0' \(BatchNorm1d\).*depends on all the others.*GroupNorm.*eval"),
        (nn.SyncBatchNorm(3), r"'0' \(SyncBatchNorm\).*GroupNorm"),
        (nn.BatchNorm1d(3, track_running_stats=False).eval(), r"or LayerNorm\.$"),
        (nn.InstanceNorm1d(3, track_running_stats=True), "track_running_stats=False"),
        (nn.Embedding(5, 4, sparse=True), "sparse=False"),
        (nn.Embedding(5, 4, max_norm=1), "max_norm"),
        (nn.LazyLinear(4), "Run the model on a batch first"),
        (recurrent(nn.GRU), r"'0.layer' \(GRU\).*initial state"),
        (Custom(lambda _, x: x if x.sum() > 0 else -x), r"'0' \(Custom\).*`if` on a tensor"),
        (
            Custom(lambda layer, x: checkpoint(layer, x, use_reentrant=False), nn.Linear(4, 4)),
            r"'0' \(Custom\).*activation checkpointing",
        ),
    ],
)
def test_layer_that_cannot_work_is_named_and_explained(layer, explanation):
    with pytest.raises(ValueError, match=explanation):
        per_sample_gradients(classifier(layer), cross_entropy, X, Y)


def test_ordinary_mistake_is_not_blamed_on_vectorising():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        per_sample_gradients(nn.Linear(5, 3), torch.sum, X)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((torch.sum, X), {"wrt": "weights"}, "wrt is 'weights'"),
        ((torch.sum, X), {"chunk_size": 0}, "chunk_size is 0"),
        ((cross_entropy, X, Y[:2]), {}, r"\[\(7, 3, 4\), \(2,\)\]"),
        ((torch.sum, X.numpy()), {}, "ndarray"),
        ((torch.square, X), {}, r"loss returned shape \(1, 3, 2\)"),
        ((torch.sum, TOKENS), {"wrt": "inputs"}, "only whole numbers"),
    ],
)
def test_bad_argument_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        per_sample_gradients(nn.Linear(4, 2), *arguments, **options)


def test_model_with_nothing_to_train_is_refused():
    with pytest.raises(ValueError, match="no parameter that requires a gradient"):
        per_sample_gradients(nn.Linear(4, 2).requires_grad_(False), torch.sum, X)


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the interface lo")
def test_one_rank_can_ask_between_the_forward_and_backward_of_ddp(tmp_path):
    model = MLP((3, 4), 3)
    torch.save((model, X[:6], Y[:6]), tmp_path / "job.pt")
    script = Path(__file__).with_name("gradient_ranks.py")
    subprocess.run([sys.executable, script, tmp_path], check=True)
    expected = {f"module.{name}": g for name, g in loop(model, X[:6], Y[:6]).items()}
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert_close(first["per_sample"], [{name: g[:3] for name, g in expected.items()}] * 2)
    for rank in (first, second):
        assert_close(rank["averaged"], [{name: g.mean(0) for name, g in expected.items()}] * 2)
