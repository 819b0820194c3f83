"""CloudWatch and S3 on moto."""

import secrets
import time
from types import SimpleNamespace

import boto3
import pytest


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def use_aws(monkeypatch):
    """Sends every AWS request to a loopback server, and retries with no pause."""

    def use_aws(url):
        keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        for name, value in {**keys, "AWS_ENDPOINT_URL": url, "AWS_DEFAULT_REGION": "us-east-1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda seconds: None))

    return use_aws


@pytest.fixture
def group(moto, use_aws):
    use_aws(moto)
    client, name = boto3.Session().client("logs"), f"/aws/lambda/{secrets.token_hex(4)}"
    client.create_log_group(logGroupName=name)

    def put(messages, *, seconds_ago=0):
        stream, now = secrets.token_hex(8), int((time.time() - seconds_ago) * 1000)
        client.create_log_stream(logGroupName=name, logStreamName=stream)
        events = [{"timestamp": now, "message": message} for message in messages]
        client.put_log_events(logGroupName=name, logStreamName=stream, logEvents=events)

    return SimpleNamespace(source=f"cloudwatch:{name}", put=put)


@pytest.fixture
def bucket(moto, use_aws):
    use_aws(moto)
    client, name = boto3.Session().client("s3"), secrets.token_hex(8)
    client.create_bucket(Bucket=name)
    return SimpleNamespace(
        source=f"s3://{name}", put=lambda key, body: client.put_object(Bucket=name, Key=key, Body=body)
    )
