"""A server that fails, stalls or refuses changes no result, and no secret goes astray."""

import base64
import logging
import shlex
import socket
import ssl
import time
import traceback
from html import unescape

import numpy as np
import pytest
import trustme

from nattack_core import InputError, OnnxModel, ServedModel, attack, load_run, verify_run
from nattack_core.adapters.models import served_http
from tests.support.cluster import quick_cluster
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome
from tests.support.runs import IMAGES, LABELS, OPTIONS, contents, saved_images
from tests.support.server import serving

FEW = IMAGES[:16], LABELS[:16]
SECRETS = "headerSecret1", "passwordSecret2", "querySecret3", "pathSecret4"
BASIC = base64.b64encode(f"me:{SECRETS[1]}".encode()).decode()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(served_http, "BACKOFF_SECONDS", 1e-4)


@pytest.fixture(scope="module")
def quiet():
    return attack(Linear(64), *FEW, **OPTIONS)


@pytest.fixture(scope="module")
def whole_run():
    return attack(Linear(64), IMAGES, LABELS, **OPTIONS)


def with_secrets(server):
    return f"http://me:{SECRETS[1]}@{server.host}/{SECRETS[3]}/v2/models/net?key={SECRETS[2]}"


def assert_no_secret(text):
    assert not [secret for secret in (*SECRETS, BASIC) if secret in text]


def test_one_failure_in_ten_changes_nothing(quiet, monkeypatch):
    monkeypatch.setattr(served_http, "REPLY_SECONDS", 0.3)
    faults = [
        lambda request: time.sleep(0.4) or request.hang_up(),
        *[
            lambda request: request.reply(500),
            lambda request: request.reply(502, b"<html>"),
            lambda request: request.reply(503, headers={"Retry-After": "soon"}),
            lambda request: request.reply(429, headers={"Retry-After": "0.001"}),
            lambda request: request.hang_up(),
            lambda request: request.reply(200, b"{", {"Content-Length": 99}) and request.hang_up(),
        ]
        * 999,
    ]
    with serving() as server:
        server.fault = lambda request: (
            request.number % 10 == 1 and faults[request.number // 10](request)
        )
        result = attack(server.url, *FEW, **OPTIONS, batch_size=8)
    assert len(server.log) > 80
    assert_same_outcome(result, quiet)
    assert sum(server.batches) == result.total_queries


def test_retry_after_is_obeyed():
    with serving() as server:
        server.fault = lambda r: r.number == 3 and r.reply(429, headers={"Retry-After": 1})
        attack(server.url, *FEW, max_queries=2)
    assert server.log[3].time - server.log[2].time >= 1


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda request: request.reply(503), "503 after 11 retries"),
        (lambda request: request.hang_up(), "stopped answering"),
        (lambda request: request.reply(401), "refuses access"),
    ],
)
def test_a_server_that_stays_down_stops_the_run_and_the_same_command_resumes_it(
    whole_run, tmp_path, fault, words
):
    np.savez(data := tmp_path / "all.npz", images=IMAGES, labels=LABELS)
    with serving() as server:
        command = (
            "run",
            server.url,
            data,
            "--eps=0.04",
            "--max-queries=150",
            "--out",
            tmp_path / "run",
        )
        server.fault = lambda request: (
            sum(server.batches) > whole_run.total_queries * 0.8 and fault(request)
        )
        stopped = nattack(*command)
        assert (stopped.status, stopped.err.count("\n")) == (2, 1)
        assert words in stopped.err
        assert 0 < len(saved_images(tmp_path / "run")) < len(IMAGES)
        server.fault = lambda request: False
        assert nattack(*command).status == 0
        # An outage is no evidence against a run.
        last = len(server.log) + 1
        server.fault = lambda request: request.number > last and fault(request)
        assert nattack("verify", tmp_path / "run").status == 2
    assert_same_outcome(load_run(tmp_path / "run"), whole_run)


def test_what_a_worker_finished_before_the_server_failed_is_saved(quiet, tmp_path):
    with serving() as server, quick_cluster() as client:
        server.fault = lambda r: sum(server.batches) > quiet.total_queries / 2 and r.reply(401)
        with pytest.raises(InputError, match="refuses access"):
            attack(server.url, *FEW, **OPTIONS, run_dir=tmp_path, client=client)
        assert 0 < len(saved_images(tmp_path)) < len(FEW[0])
        server.fault = lambda request: False
        resumed = attack(server.url, *FEW, **OPTIONS, run_dir=tmp_path, client=client)
    assert_same_outcome(resumed, quiet)


def test_an_address_where_nothing_listens_is_named():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}/v2/models/net"
        with pytest.raises(InputError, match=f"no server answers at {url} .*refused"):
            attack(url, *FEW)


@pytest.mark.parametrize("workers", [None, 2])
def test_the_rate_holds_over_retries_and_workers(workers):
    with serving() as server:
        server.fault = lambda request: request.number % 4 == 0 and request.reply(503)
        model = ServedModel(server.url, headers={"X-Key": SECRETS[0]}, rate=60)
        result = attack(model, *FEW, eps=0.04, max_queries=8, workers=workers)
    assert_same_outcome(result, attack(Linear(64), *FEW, eps=0.04, max_queries=8))
    assert {request.headers["X-Key"] for request in server.log} == {SECRETS[0]}
    times = np.array([request.time for request in server.log])
    assert (times[20:] - times[:-20]).min() > 17 / 60  # a request may be noted a little late


def test_secrets_reach_the_server_and_nothing_else(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "urllib3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("X_KEY", SECRETS[0] + "\n")
    np.savez("few.npz", images=FEW[0], labels=FEW[1])
    header, outputs = "--header-from=X-Key=X_KEY", []

    def run(status, *command):
        outputs.append(done := nattack(*command))
        assert done.status == status, done.err
        return done.err

    with serving() as server:
        url = with_secrets(server)
        server.fault = lambda request: request.number == 3 and request.hang_up()
        run(0, "run", url, "few.npz", header, "--max-queries=50", "--out=run")
        run(0, "verify", "run", "--model", url, header)
        run(0, "check", url, header)
        run(0, "transfer", "run", url, header)
        run(0, "diff", "run", "run")
        assert "--header-from" in run(2, "verify", "run")
        assert "whole URL" in run(2, "verify", "run", header)
        assert "never the value" in run(2, "check", url, f"--header-from=X-Key=Bearer {SECRETS[0]}")
        assert "not set" in run(2, "check", url, f"--header-from=X-Key={SECRETS[0]}")
        run(2, "run", "model.onnx", "few.npz", url)
        run(2, "report", url)
        page = unescape((tmp_path / "run" / "report.html").read_text("utf-8"))
        monkeypatch.chdir("run")
        for name in ("verify", "command"):
            shown = page.split(f'<pre id="{name}">')[1].split("</pre>")[0]
            run(0, *(word.replace("URL", url) for word in shlex.split(shown)[1:]))
    for request in server.log:
        assert request.headers["X-Key"] == SECRETS[0]
        assert request.headers["Authorization"] == f"Basic {BASIC}"
        assert request.path.startswith(f"/{SECRETS[3]}/v2/models/net")
        assert request.path.endswith(f"?key={SECRETS[2]}")
    assert "Retrying" in caplog.text
    assert_no_secret(str([outputs, caplog.text, contents(tmp_path)]))


def test_verify_needs_only_the_headers_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRETS[0])
    with serving() as server:
        server.fault = lambda r: r.headers["Authorization"] != SECRETS[0] and r.reply(403)
        headers = {"Authorization": SECRETS[0]}
        attack(
            ServedModel(server.url, 0.5, 0.2, headers=headers), FEW[0], **OPTIONS, run_dir=tmp_path
        )
        assert nattack("verify", tmp_path, "--header-from=Authorization=TOKEN").status == 0
        assert verify_run(tmp_path, ServedModel(server.url, headers=headers)).ok


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500, 503, None])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_server_that_echoes_secrets_is_not_quoted(status, method):
    def echo(request):
        words = f"{request.path} {' '.join(request.headers.values())}"
        if status is None:
            return request.wfile.write(f"{words}\r\n".encode()) and request.hang_up()
        tensor = {"name": "y", "datatype": "FP32", "shape": [1], "data": [words]}
        return request.reply(status, {"error": words, "outputs": [tensor]})

    with serving() as server:
        server.fault = lambda request: request.command == method and echo(request)
        model = ServedModel(with_secrets(server), headers={"X-Key": f"Bearer {SECRETS[0]}"})
        with pytest.raises(InputError) as caught:
            attack(model, *FEW)
    error = caught.value
    while error:
        assert_no_secret("".join(traceback.format_exception(error)) + repr(error))
        error = error.__cause__ or error.__context__
    assert_no_secret(repr([model, vars(model), model.packed()]))


@pytest.mark.parametrize(
    "url",
    [
        "http://me:{}@127.0.0.1:1/predict",
        "http://me:{}/x@127.0.0.1:1/v2/models/net",
        "grpc://127.0.0.1:1/v2/models/net?key={}",
        "127.0.0.1:1/v2/models/net?key={}",
    ],
)
def test_a_mistyped_url_is_refused_unquoted(url):
    for use in (lambda url: attack(url, *FEW), OnnxModel):
        with pytest.raises(InputError, match="URL") as caught:
            use(url.format(SECRETS[1]))
        assert_no_secret(str(caught.value))
        assert caught.value.__context__ is None
    assert_no_secret(nattack("report", "run", url.format(SECRETS[1])).err)


def test_a_header_cannot_hold_a_second_line():
    with serving() as server, pytest.raises(InputError, match="X-Key must be one line") as caught:
        ServedModel(server.url, headers={"X-Key": f"{SECRETS[0]}\nOther: 1"})
    assert_no_secret(str(caught.value))


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_redirect_is_not_followed(method):
    with serving() as server, serving() as other:
        moved = {"Location": f"{other.url}?key={SECRETS[2]}"}
        server.fault = lambda request: request.command == method and request.reply(307, b"", moved)
        with pytest.raises(InputError, match=f"redirect to {other.url}; "):
            attack(ServedModel(server.url, headers={"X-Key": SECRETS[0]}), *FEW)
    assert not other.log


def test_transfer_sends_headers_to_one_host_only(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRETS[0])
    with serving() as server, serving() as other:
        attack(server.url, *FEW, **OPTIONS, run_dir=tmp_path / "run")
        command = (
            "transfer",
            tmp_path / "run",
            other.url,
            "--header-from=X-Key=TOKEN",
            "--out",
            tmp_path,
        )
        assert nattack(*command).status == 0
        assert "several hosts" in nattack(*command, server.url).err
    assert not any(request.headers["X-Key"] for request in server.log)


@pytest.mark.parametrize("declared", [True, False])
def test_a_reply_has_a_size_limit(monkeypatch, declared):
    monkeypatch.setattr(served_http, "MAX_REPLY_BYTES", 2**20)

    def endless(request):
        length = b"Content-Length: 99999999999\r\n" * declared
        request.wfile.write(b"HTTP/1.1 200 OK\r\n" + length + b"\r\n")
        while True:
            request.wfile.write(b" " * 2**16)

    with serving() as server:
        server.fault = endless
        with pytest.raises(InputError, match="over the limit of 1 MB"):
            attack(server.url, *FEW)
    assert len(server.log) == 1


def test_tls_is_verified(quiet, tmp_path, monkeypatch):
    def context(name):
        authority.issue_cert(name).configure_cert(made := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        return made

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with (
        serving(tls=context("127.0.0.1")) as server,
        serving(tls=context("other.test")) as misnamed,
    ):
        with pytest.raises(InputError, match=r"not trusted.*SSL_CERT_FILE"):
            attack(server.url, *FEW)
        assert not server.log
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert_same_outcome(attack(server.url, *FEW, **OPTIONS), quiet)
        with pytest.raises(InputError, match="not trusted"):
            attack(misnamed.url, *FEW)
