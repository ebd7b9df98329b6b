"""Against a real S3 server on loopback, with the endpoint and keys given so that nothing else is contacted."""

import http.server
import io
import logging
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlparse

import boto3
import pyarrow.parquet as pq
import pytest

import rlcore
from rlcore.data.reading.logs import Logs
from tests.helpers import QUICK, offers, offers_config, stored

KEY, SECRET = "test-key-id", "very-secret-value"


class Bucket:
    def __init__(self, port, server):
        self.server, self._port = server, port
        endpoint = f"http://127.0.0.1:{port}"
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )
        self.client.create_bucket(Bucket="bucket")

    def put(self, key, table):
        data = io.BytesIO()
        pq.write_table(table, data)
        self.client.put_object(Bucket="bucket", Key=key, Body=data.getvalue())

    def uri(self, path):
        return (
            f"s3://{KEY}:{SECRET}@bucket/{path}?endpoint_override=127.0.0.1:{self._port}&scheme=http&region=us-east-1"
        )


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(600):
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield Bucket(port, server)
    finally:
        server.kill()
        server.wait()


@pytest.fixture(autouse=True)
def only_these_keys(monkeypatch):
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket():
    with serving() as served:
        yield served


@pytest.mark.slow
def test_training_from_a_bucket_leaks_no_credentials(bucket, caplog):
    logs = offers()
    for step in range(3):
        bucket.put(f"logs/step={step}/part.parquet", logs.take(list(range(step, 600, 3))).drop_columns("step"))
    assert (
        stored(offers_config(bucket.uri("logs")))
        == stored(offers_config(bucket.uri("logs/*/*.parquet")))
        == stored(offers_config(logs))
    )
    with caplog.at_level(logging.INFO):
        run = rlcore.train(offers_config(bucket.uri("logs"), cache_dir="cache"), QUICK | {"run.evaluate": True})
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file()) + caplog.text.encode()
    assert SECRET.encode() not in written and KEY.encode() not in written
    assert rlcore.evaluate(run.dir).lift.value == pytest.approx(
        run.evaluation.lift.value
    )  # now with the environment's keys

    before = stored(offers_config(bucket.uri("logs")))
    bucket.put("logs/step=0/part.parquet", offers(seed=1).take(list(range(0, 600, 3))).drop_columns("step"))
    assert stored(offers_config(bucket.uri("logs"))) != before


@pytest.mark.slow
def test_a_long_listing_and_a_server_that_goes_away(bucket):
    for at in range(1005):
        bucket.client.put_object(Bucket="bucket", Key=f"logs/{at:04d}.csv", Body=f"x\n{at}\n".encode())
    assert len(Logs([bucket.uri("logs")]).files) == 1005
    logs = Logs([bucket.uri("logs/100*")])
    batches = logs.batches(logs.types(["x"]))
    assert next(batches)["x"].to_pylist() == [1000]
    bucket.server.kill()  # the next request checks that this file did not change
    with pytest.raises(rlcore.DataError, match="Cannot read s3://bucket/logs/1000.csv.*can be reached") as caught:
        list(batches)
    assert SECRET not in str(caught.value)


class LimitedKeys(http.server.BaseHTTPRequestHandler):
    """A store that answers only below `team/`, as a policy with a prefix does; moto has no such policies."""

    KEYS = ("team/offers/a.csv", "team/my logs/a.csv", "team/table/ds=1/a.csv", "team/table/_delta_log/0.json")
    DENIED = "<Error><Code>AccessDenied</Code><Message>ann@example.com may not</Message></Error>"

    def do_GET(self):
        url = urlparse(self.path)
        prefix = parse_qs(url.query).get("prefix", [None])[0]
        key = prefix or unquote(url.path).removeprefix("/bucket/")
        if not key.startswith("team/"):
            return self.answer(403, self.DENIED)
        if not prefix:
            return self.answer(200, "x\n1\n") if key in self.KEYS else self.answer(404, "")
        keys = [f"<Contents><Key>{each}</Key><Size>4</Size></Contents>" for each in self.KEYS if each.startswith(key)]
        return self.answer(200, f"<ListBucketResult><KeyCount>{len(keys)}</KeyCount>{''.join(keys)}</ListBucketResult>")

    do_HEAD = do_GET

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode() * (self.command == "GET"))


def test_keys_that_are_limited_to_a_prefix():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), LimitedKeys) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        uri = f"s3://{KEY}:{SECRET}@bucket/{{}}?{options}".format
        for path in ("team/offers", "team/off*", "team/my logs", "team/offers/a.csv"):
            assert Logs([uri(path)]).rows == 1
        for path, cause in {"team": "Delta", "team/table/ds=1": "Delta", "other": "ACCESS_DENIED"}.items():
            with pytest.raises(rlcore.DataError, match=cause):
                Logs([uri(path)])
        server.shutdown()
