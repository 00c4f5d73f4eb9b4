"""All secrets here are made up."""

import json

import pytest

from hetero.record.masking import learn_config, learn_overrides
from hetero.secrets import Secrets, is_secret

HUB = "hf_" + "Madeup" * 6


@pytest.mark.parametrize(
    "given",
    [
        "api_key=abc",
        "db.password=swordfish",
        "db_pass=Configpass77",
        "clientSecret=made-up",
        "token=madeupvalue",
        "SERVICE_TOKEN=ENVTOKEN-made-up",
        "PGPASSWORD=hunter2",
        "AWS_SECRET_ACCESS_KEY=/made/Up+1",
        "LAB_KEY=made-up-value",
        "API_KEY_PROD=madeup",
        "api_keys.maps=9f8e7d6c",
        "maps.key=9f8e7d6c5b4a3f2e",
    ],
)
def test_these_are_secrets(given):
    assert is_secret(*given.split("="))


@pytest.mark.parametrize(
    "given",
    [
        "pad_token=[PAD]",
        "eos_token=<|endoftext|>",
        "EOS_TOKEN=endoftext",
        "additional_token=photograph",
        "password=12345678",
        "MAX_TOKEN=100000000",
        "KEY_DIM=64",
        "max_tokens=unlimited",
        "tokenizer=bert-base-uncased",
        "token_mixer=attention",
        "use_auth_token=true",
        "api_key=null",
        "api_key=???",
        "api_key=${oc.env:KEY}",
        "api_key_file=keys/mine.txt",
        "HF_TOKEN_PATH=/made/up",
        "sort_key=val_loss",
        "RANKING_KEY=val_loss",
        "backbone_key=vit-base-patch16-224",
        "column_key=SalePrice",
        "forward_pass=checkpointed",
        "PWD=/gone/Run-7b",
        "secrets.backend=vault",
    ],
)
def test_these_are_settings(given):
    assert not is_secret(*given.split("="))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgres://me:p@ss@db/x", "postgres://me:<secret>@db/x"),
        (f"401 for {HUB}.", "401 for <secret>."),
        ("https://x.invalid/v1?key=made-up-1&n=2", "https://x.invalid/v1?key=<secret>&n=2"),
        ("{'api_key': 'made-up-1'}", "{'api_key': '<secret>'}"),
        ("Authorization: Bearer madeup.madeup.madeup", "Authorization: Bearer <secret>"),
        ("connect(password=cfg.db.password)", None),
        ("next token: something; ssh://git@host:22/a@b, s3://bucket:9000/x", None),
        ("max_token: 100000000 pad_token='endoftext' api_key=<secret:api_key>", None),
    ],
)
def test_an_unknown_secret_is_masked_by_its_form(text, shown, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # which has the text
    assert Secrets().mask(text) == (shown or text)


def test_a_secret_is_masked_in_each_spelling_by_a_reader_that_has_only_its_fingerprints():
    secret = """it's "made" up/\\1"""
    driver = Secrets()
    driver.learn("password", secret)
    saved = json.dumps(driver.saved())
    assert "made" not in saved
    reader = Secrets(json.loads(saved))
    for text in (secret, json.dumps(secret), repr(secret), "it%27s%20%22made%22%20up%2F%5C1"):
        assert reader.mask(text).strip("\"'") == "<secret:password>"


def test_a_short_secret_is_masked_only_as_a_word_and_a_shorter_one_only_under_its_name():
    secrets = Secrets()
    learn_overrides(secrets, ["password=test", "api_key=a,b"])
    assert secrets.mask("test_loss: a latest test") == "test_loss: a latest <secret:password>"
    assert secrets.mask("api_key=a,b m=a") == "api_key=<secret:api_key>,<secret:api_key-2> m=a"


def test_a_secret_that_was_cut_off_is_masked():
    secrets = Secrets()
    secrets.learn("api_key", "made-up-and-long")
    assert secrets.mask("as made-up-and", is_cut=True) == "as <secret:api_key>"
    assert secrets.mask("made-up-an... (1f)") == "<secret:api_key>... (1f)"


def test_a_config_tells_of_secrets_in_any_place(monkeypatch):
    monkeypatch.setenv("PLAIN", "made-up-1")
    monkeypatch.setenv("IN_URL", "made-up-2")
    config = {
        "api_key": "${oc.env:PLAIN}",
        "url": "mysql://me:${oc.env:IN_URL}@db/x",
        "hf_token": "${oc.env:UNSET,made-up-3}",
        "password": "${word}",
        "word": "made-up-4",
        "servers": [{"url": "ftp://me:made-up-5@x"}],
        "loop": "${loop}",
        "setup": "export WANDB_API_KEY=made-up-6",
        "hydra": {"sweeper": {"params": {"+auth_token": "choice('made-up-7',made-up-8)"}}},
    }
    secrets = Secrets()
    learn_config(secrets, config)
    learn_overrides(secrets, ["+db={user:me,password:made-up-9}"])
    assert secrets.values - Secrets().values == {f"made-up-{n}" for n in range(1, 10)}
