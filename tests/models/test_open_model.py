import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import pytest
from botocore.exceptions import NoCredentialsError
from strands import Agent
from strands.types.exceptions import EventLoopException

from harness.errors import HarnessError
from harness.models import explain, open_model
from harness.models.identity import identify
from shop_tools import lookup_customer
from tests import providers
from tests.providers import provider_server

pytestmark = pytest.mark.slow

OPENAI_USAGE = {"prompt_tokens": 12, "completion_tokens": 3}
WIRE = {
    "bedrock": (providers.bedrock_stream, {"inputTokens": 12, "outputTokens": 3}),
    "anthropic": (providers.anthropic_stream, {"input_tokens": 12, "output_tokens": 3}),
    "openai": (providers.openai_stream, OPENAI_USAGE),
    "ollama": (providers.ollama_stream, {"prompt_eval_count": 12, "eval_count": 3}),
    "llamacpp": (providers.openai_stream, OPENAI_USAGE),
}
every_provider = pytest.mark.parametrize("provider", WIRE)


def reply(provider, **content):
    stream, usage = WIRE[provider]
    return stream(usage=usage, **content)


@pytest.fixture
def model_at(monkeypatch):
    def open_at(provider, url):
        for name in ("AWS_ENDPOINT_URL", "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "OLLAMA_HOST"):
            monkeypatch.setenv(name, url)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, "test")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        return open_model(f"llamacpp:{url}" if provider == "llamacpp" else f"{provider}:some-model:0")

    return open_at


def agent_on(model):
    return Agent(model=model, tools=[lookup_customer], callback_handler=None, retry_strategy=None)


def explained_failure(model):
    try:
        agent_on(model)("Hello")
    except Exception as error:
        return explain(error)
    pytest.fail("The call succeeded.")


@every_provider
async def test_one_model_serves_many_turns_loops_and_threads(provider, model_at):
    with provider_server(repeat(reply(provider, text="Hi"))) as server:
        model = model_at(provider, server.url)
        agent = agent_on(model)
        results = [agent("One"), agent("Two")]
        results += [event["result"] async for event in agent.stream_async("Three") if "result" in event]
        with ThreadPoolExecutor(4) as pool:
            results += pool.map(lambda _: agent_on(model)("Four"), range(4))
    assert [str(result) for result in results] == ["Hi\n"] * 7
    assert len(server.requests) == 7
    assert identify(model).provider == provider


@every_provider
def test_tools_and_usage_come_through(provider, model_at):
    call = reply(provider, tools=[("lookup_customer", {"customer_id": "C-1001"})])
    with provider_server([call, reply(provider, text="Gold")]) as server:
        result = agent_on(model_at(provider, server.url))("My tier?")
    assert b"Alex Example" in server.requests[1].body
    assert result.metrics.accumulated_usage["inputTokens"] == 24


def test_an_id_keeps_its_colons_and_the_provider_may_be_in_any_case(model_at):
    assert identify(model_at("Ollama", "http://127.0.0.1:1")).model == "some-model:0"


@pytest.mark.parametrize("name", ["", "gpt-5", "bedrock", "bedrock: ", "local:big", "gemini:pro", "a\nb"])
def test_a_bad_name_lists_the_forms(name):
    with pytest.raises(HarnessError, match=r"^.* does not name a model\. Write local, bedrock:ID"):
        open_model(name)


@pytest.mark.parametrize("url", ["ftp://localhost", "http://", "localhost:port", "http://[", "a b"])
def test_a_bad_server_address_is_refused(url):
    with pytest.raises(HarnessError, match="not a web address"):
        open_model(f"llamacpp:{url}")


@pytest.mark.parametrize(
    ("provider", "fix"),
    [("bedrock", "AWS_PROFILE"), ("anthropic", "ANTHROPIC_API_KEY"), ("openai", "OPENAI_API_KEY")],
)
def test_a_missing_key_is_reported_before_any_request(provider, fix):
    with pytest.raises(HarnessError, match=fix):
        open_model(f"{provider}:some-model")


def test_an_unknown_aws_profile_is_named(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nowhere")
    with pytest.raises(HarnessError, match=r"nowhere.*Set AWS_PROFILE"):
        open_model("bedrock:some-model")


@pytest.mark.parametrize(
    ("name", "extra", "package"),
    [
        ("anthropic:x", "anthropic", "anthropic"),
        ("openai:x", "openai", "openai"),
        ("ollama:x", "ollama", "ollama"),
        ("local", "local", "xllamacpp"),
    ],
)
def test_a_missing_extra_gives_the_install_command(name, extra, package):
    code = f"import sys, harness.models as m; sys.modules[{package!r}] = None; m.open_model({name!r})"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert error.endswith(f'pip install ".[{extra}]"\n')


def test_importing_the_package_loads_no_provider():
    code = "import sys, harness.models; print({'strands', 'boto3', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@every_provider
@pytest.mark.parametrize(
    ("status", "cause"),
    [(401, "refused the credentials"), (404, "does not offer this model"), (400, "rejected the request")],
)
def test_a_refusal_is_explained_in_one_line(provider, status, cause, model_at):
    with provider_server(repeat(providers.error(status, "No.\n\x1b[31mNever."))) as server:
        line = explained_failure(model_at(provider, server.url))
    assert cause in line
    assert line.isprintable()


def test_bedrocks_unknown_model_points_to_inference_profiles(model_at):
    refusal = providers.error(400, "The provided model identifier is invalid.", "ValidationException")
    with provider_server([refusal]) as server:
        assert "inference profile" in explained_failure(model_at("bedrock", server.url))


def test_throttling_is_explained(model_at):
    with provider_server(repeat(providers.error(429, "Slow down", "ThrottlingException"))) as server:
        assert "throttling" in explained_failure(model_at("bedrock", server.url))


@every_provider
def test_a_server_that_is_down_is_explained(provider, model_at):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"did not answer at {address}" in explained_failure(model_at(provider, f"http://{address}"))


def test_the_cause_is_found_inside_wrappers():
    wrapped = ExceptionGroup("nodes", [KeyError(), EventLoopException(NoCredentialsError())])
    assert explain(wrapped).startswith("No AWS credentials")


def test_other_errors_are_left_alone():
    error = KeyError("a bug")
    error.__cause__ = error
    assert explain(error) is None
