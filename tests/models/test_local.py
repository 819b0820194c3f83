import os
import re
import subprocess
import sys

import httpx
import pytest
from strands import Agent

from harness.models import local
from harness.models.identity import identify
from tests.local_model import local_model

pytestmark = pytest.mark.slow


@pytest.fixture
def model():
    return local_model()


def usage_of(model, question):
    return Agent(model=model, callback_handler=None)(question).metrics.accumulated_usage


def generated_by_server(model):
    metrics = httpx.get(f"{model.base_url}/metrics", trust_env=False).text
    return int(re.search(r"^llamacpp:tokens_predicted_total (\d+)", metrics, re.MULTILINE)[1])


def start_in_new_process(code="", **environment):
    code = f"from harness.models import open_model; model = open_model('local'); {code}"
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_it_has_a_readable_name(model):
    who = identify(model)

    assert (who.provider, who.model) == ("llamacpp", "granite-4.0-350m")


def test_its_usage_equals_the_servers_own_count(model):
    question = "日本の首都はどこですか？"
    with httpx.Client(base_url=model.base_url, trust_env=False) as server:
        prompt = server.post("/apply-template", json={"messages": [{"role": "user", "content": question}]})
        tokens = server.post("/tokenize", json={"content": prompt.json()["prompt"]}).json()["tokens"]
    before = generated_by_server(model)
    usage = usage_of(model, question)
    assert usage["inputTokens"] == len(tokens)
    assert usage["outputTokens"] == generated_by_server(model) - before


def test_the_prefix_cache_can_be_turned_off_without_losing_the_cap(model):
    usage_of(model, "Say hello.")
    assert usage_of(model, "Say hello.")["cacheReadInputTokens"] > 0
    model.update_config(params={"cache_prompt": False})
    assert not usage_of(model, "Say hello.").get("cacheReadInputTokens")
    assert model.get_config()["params"] == {"temperature": 0, "max_tokens": 512, "cache_prompt": False}


def test_a_later_start_is_silent_needs_no_hub_and_exits_cleanly(model, tmp_path):
    ask = "import strands; strands.Agent(model=model, callback_handler=None)('Say hello.')"
    done = start_in_new_process(ask, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_failed_download_says_what_to_do(model, tmp_path):
    done = start_in_new_process(HF_HUB_OFFLINE="1", XDG_CACHE_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path))
    assert re.search(r"Cannot download .* then run again\.\n$", done.stderr)


def test_an_interrupted_conversion_leaves_nothing_and_is_done_again(model, tmp_path, monkeypatch, capsys):
    def interrupted(source, target):
        target.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(local, "_download", lambda files: tmp_path)
    monkeypatch.setattr("harness.models._gguf.convert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        local.prepare_weights()
    assert {file.suffix for file in local.weights_path().parent.iterdir()} <= {".lock"}

    monkeypatch.setattr("harness.models._gguf.convert", lambda source, target: target.write_bytes(b"whole"))
    assert local.prepare_weights().read_bytes() == b"whole"
    assert "Converting" in capsys.readouterr().err


def test_a_damaged_file_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    local.weights_path().parent.mkdir()
    local.weights_path().write_bytes(b"junk")
    assert f"delete {local.weights_path()}" in start_in_new_process().stderr
