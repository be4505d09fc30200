"""The HTTP server, through real sockets."""

import contextlib
import dataclasses
import http.client
import json
import random
import re
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from served import LABELS, client_of, eventually, serving, stand_in
from toy import COMMAND, ROOT, command

from bert_flax.errors import UserError
from tasks.cli import main
from tasks.data.fields import Columns
from tasks.kinds import KINDS
from tasks.server import batching, intake, serve, server

TEXTS = ["😀 Miren Etxeberria Bilbon bizi da. Ez da etorri.", "", "محمد في القاهرة", "Cafe\u0301"]


@pytest.fixture(scope="module")
def client():
    with serving(stand_in("entities")) as client:
        yield client


def begin(client, texts=None, *, headers=None):
    """Send a request, or only its headers, and do not wait for the answer."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    if headers:
        connection.putrequest("POST", "/predict")
        for name, value in headers.items():
            connection.putheader(name, value)
        connection.endheaders()
    else:
        connection.request("POST", "/predict", json.dumps({"texts": texts}).encode())
    return connection


def answer(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = shutil.copytree(ROOT / "tests/stored/1", tmp_path_factory.mktemp("stored") / "1")
    arguments = folder / "finished.yaml", "bert", "ner", "--int8", "--output", folder / "bundle"
    outcome = command("bundle", *arguments)
    assert outcome.status == 0, outcome.err
    return folder / "bundle"


@contextlib.contextmanager
def held(predictor):
    """A server whose model is busy. Gives a client, and a function that queues a request."""
    submitted, queued = [], batching.Batcher.queued

    @contextlib.contextmanager
    def watched(self, items, *others):
        try:
            with queued(self, items, *others) as future:
                submitted.append(items)
                yield future
        finally:
            submitted.remove(items)

    def queue(texts):
        count, connection = len(submitted), begin(client, texts)
        eventually(lambda: len(submitted) > count)
        return connection

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching.Batcher, "queued", watched)
        patch.setattr(batching, "WORKERS", 1)  # so that the batches are the same every time
        with serving(predictor) as client, contextlib.closing(queue(["hold"])):
            eventually(lambda: predictor.model.batches)
            queue.submitted = submitted
            yield client, queue


@pytest.mark.parametrize(("kind", "pairs"), [*((kind, False) for kind in KINDS), ("regression", 1)])
def test_the_records_are_those_of_predict_and_fit_the_schema(kind, pairs):
    predictor = stand_in(kind, pairs=bool(pairs))
    texts = [*TEXTS, {"text": "Bilbon", "id": 3}]
    if pairs:
        texts = [["bat", "bi"], "hiru\tlau", {"text": "bost", "text_pair": "sei"}]
    elif not predictor.kind.takes_raw_text:
        texts = ["[Miren] [da]", {"text": "a b", "start1": 0, "end1": 1, "start2": 2, "end2": 3}]
    elif predictor.kind.labels_words:
        texts += [["Miren", "Bilbon"], {"tokens": ["Ez", "da"]}, []]
    with serving(predictor) as client:
        body = client.post("/predict", json={"texts": texts}).json()
        openapi, about = client.get("/openapi.json").json(), client.get("/model").json()
        route = openapi["paths"]["/predict"]["post"]
        request = route["requestBody"]["content"]["application/json"]
        assert client.post("/predict", json=request["example"]).json()["predictions"]
    assert body == {"predictions": predictor(texts)}
    assert (about["kind"], about["labels"], about["takes_pairs"]) == (kind, LABELS[kind], pairs)

    jsonschema.validate({"texts": texts}, request["schema"])
    for model in openapi["components"]["schemas"].values():  # no field may go undescribed
        model["additionalProperties"] = False
    response = route["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(body, response | {"components": openapi["components"]})


def test_a_body_saved_with_a_byte_order_mark_is_read(client):
    body = '{"texts": ["Bilbon"]}'
    marked, plain = (
        client.post("/predict", content=body.encode(e)) for e in ("utf-8-sig", "utf-8")
    )
    assert marked.json() == plain.json() and marked.status_code == 200


def test_no_texts_give_no_predictions(client):
    for texts in ([], [" "]):
        assert client.post("/predict", json={"texts": texts}).json() == {"predictions": []}


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 400, "not JSON"),
        (b"texts=Bilbon", 400, "not JSON"),
        (b'{"texts": ["Bilbon"', 400, "not JSON"),
        (b'{"texts": [' + b"1" * 5000 + b"]}", 400, "not JSON"),
        ('{"texts": ["Iruña"]}'.encode("latin-1"), 400, "not UTF-8"),
        ('{"texts": ["Bilbon"]}'.encode("utf-16"), 400, "not UTF-8"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b'{"texts": [' + b"[" * 900 + b"]" * 900 + b"]}", 422, "texts[0] is nested too deeply"),
        (b'{"texts": [{"tokens": ' + b"[" * 900 + b"]" * 900 + b"}]}", 422, "texts[0]"),
        (b'["Bilbon"]', 422, "a list named `texts`"),
        (b'{"text": "Bilbon"}', 422, "a list named `texts`"),
        (b'{"texts": "Bilbon"}', 422, "a list named `texts`"),
        (b'{"texts": ["Bilbon", 3]}', 422, "texts[1]: expected text, found 3"),
        (b'{"texts": [null]}', 422, "texts[0]: expected text, found null"),
        (b'{"texts": [["Bilbon", NaN]]}', 422, "texts[0]: expected text"),
        (b'{"texts": [{"\\ud83d": "Bilbon"}]}', 422, "texts[0]: no field"),
        (b'{"texts": ["a", "b\\ud83d"]}', 422, "texts[1] has half of a surrogate pair (U+D83D)"),
        (b'{"texts": [{"tokens": ["b\\u0000"]}]}', 422, "texts[0] has a NUL"),
        (json.dumps({"texts": ["a"] * 1001}).encode(), 413, "1,001 texts. Send up to 1,000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_request_is_told_what_is_wrong(client, body, status, message):
    response = client.post("/predict", content=body)
    assert response.status_code == status and message in response.json()["detail"]


@pytest.mark.parametrize("kind", ["classification", "entities"])
@pytest.mark.parametrize("column", ["title", 2])
def test_a_caller_need_not_know_the_configs_columns(kind, column):
    predictor = dataclasses.replace(stand_in(kind), columns=Columns(text=column))
    with serving(predictor) as client:
        usual = client.post("/predict", json={"texts": [{"text": "Bilbon"}, {column: "Miren"}]})
        wrong = client.post("/predict", json={"texts": ["Bilbon", {"body": "Miren"}]})
    assert usual.json() == {"predictions": predictor(["Bilbon", "Miren"])}
    assert wrong.json() == {"detail": "texts[1]: no field `text`; the record has body."}


def test_a_field_to_keep_is_missed_at_the_items_own_index(client):
    record = {"id": 1, "text": "Bilbon"}
    for index, texts in enumerate(([{"text": "Miren"}, record], [record, "Miren"])):
        detail = client.post("/predict", json={"texts": texts, "keep": ["id"]}).json()["detail"]
        assert detail.startswith(f"texts[{index}] has no field `id` to keep.")
    body = {"texts": [record, {"text": "Miren"}], "keep": ["id"]}
    answers = client.post("/predict", json=body).json()["predictions"]
    assert [answer["id"] for answer in answers] == [1, None]


def test_any_json_is_answered_or_refused_and_never_fails(client):
    generator = random.Random(0)
    keys = ["text", "Text", "tokens", "words", "word", "sentence", "text_pair", ""]

    def value(depth):
        leaves = [None, True, 1, -0.5, "", " ", "\n", "Miren da.", "\u202e", "\ufeff", "😀"]
        size = range(generator.randrange(3))
        match generator.randrange(3) if depth else 0:
            case 0:
                return generator.choice(leaves)
            case 1:
                return [value(depth - 1) for _ in size]
        return {generator.choice(keys): value(depth - 1) for _ in size}

    statuses = {client.post("/predict", json={"texts": [value(3)]}).status_code for _ in range(300)}
    assert statuses == {200, 422}


def test_the_body_limit_is_exact(client):
    body = b'{"texts": ["Bilbon"]}'.ljust(intake.BODY_BYTES)
    assert client.post("/predict", content=body).status_code == 200
    assert client.post("/predict", content=iter([body])).status_code == 200
    assert client.post("/predict", content=body + b" ").status_code == 413


def test_a_large_body_is_refused_before_it_has_come(client):
    status, body = answer(begin(client, headers={"Content-Length": 10**12}))
    assert status == 413 and "1,000,000 bytes" in body["detail"]

    chunked = begin(client, headers={"Transfer-Encoding": "chunked"})
    chunked.send(b"%x\r\n%s\r\n" % (intake.BODY_BYTES + 1, b" " * (intake.BODY_BYTES + 1)))
    assert answer(chunked)[0] == 413


def test_a_client_that_sends_all_before_it_reads_still_sees_the_refusal(client):
    """As urllib does."""
    connection = begin(client, headers={"Content-Length": 30_000_000, "Connection": "close"})
    connection.send(b" " * 30_000_000)
    assert answer(connection)[0] == 413


def test_an_upload_that_stalls_gives_its_room_back(client, monkeypatch):
    monkeypatch.setattr(intake, "QUEUE_BYTES", 100)
    with monkeypatch.context() as patch:
        patch.setattr(intake, "UPLOAD_SECONDS", 0.2)
        stalled = begin(client, headers={"Content-Length": 100})
        stalled.send(b" " * 99)
        assert answer(stalled)[0] == 408
    assert client.post("/predict", content=b'{"texts": []}'.ljust(100)).status_code == 200


@pytest.mark.parametrize(
    "sent", [b"", b"\r\n", b"GET /health HTTP/1.1\r\nAccept: ", b"GET /health HTTP/1.1\r\n\r\n"]
)
def test_a_connection_whose_request_never_comes_is_closed(client, monkeypatch, sent):
    monkeypatch.setattr(intake, "HEADER_SECONDS", 0.2)
    with socket.create_connection((client.base_url.host, client.base_url.port), 20) as connection:
        connection.sendall(sent)
        if sent.endswith(b"\r\n\r\n"):  # it stalls in its second request
            response = http.client.HTTPResponse(connection)
            response.begin()
            assert b"ok" in response.read()
            connection.sendall(b"GET")
        assert connection.recv(1) == b""


def test_a_slow_answer_and_an_idle_client_outlast_the_time_for_headers(monkeypatch):
    monkeypatch.setattr(intake, "HEADER_SECONDS", 0.3)
    predictor = stand_in("classification")
    with serving(predictor) as client:
        connection = begin(client, ["hold"])
        eventually(lambda: predictor.model.batches)
        time.sleep(0.4)
        predictor.model.released.set()
        assert b"label" in connection.getresponse().read()
        time.sleep(0.4)
        connection.request("GET", "/health")
        assert answer(connection)[0] == 200


def test_only_this_machines_names_and_the_allowed_ones_are_answered():
    cases = [
        ({}, 200),
        ({"Host": "LOCALHOST:9000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "[", "X-Forwarded-Host": "localhost"}, 403),
        ({"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        # The page behind a proxy that rewrites Host, over HTTPS and HTTP, and one that keeps it.
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "http://ours.example:8080"}, 200),
        ({"Host": "ours.example", "Origin": "https://ours.example"}, 200),
    ]
    with serving(stand_in("classification"), ["Ours.example"]) as client:
        for headers, status in cases:
            response = client.post("/predict", json={"texts": ["Gola"]}, headers=headers)
            assert response.status_code == status, headers
            assert ("--allow-host" in response.text) == (status == 403)
            assert client.get("/model", headers=headers).status_code == status


def test_requests_share_a_batch_and_a_bad_one_fails_alone():
    predictor = stand_in("classification")
    with held(predictor) as (client, queue):
        assert client.get("/health").json() == {"status": "ok"}
        requests = [["bat", "bi"], ["hiru", ["lau", "bost"]], ["break"], ["sei"]]
        connections = [queue(texts) for texts in requests]
        predictor.model.released.set()
        first, wrong, broken, last = map(answer, connections)
    assert sorted(predictor.model.batches[1]) == ["bat", "bi", "break", "sei"]
    assert first == (200, {"predictions": predictor(["bat", "bi"])})
    assert last == (200, {"predictions": predictor(["sei"])})
    assert wrong == (422, {"detail": "texts[1]: this task takes one text."})
    assert broken[0] == 500


def test_a_client_that_left_costs_no_more_work(monkeypatch):
    monkeypatch.setattr(batching, "BATCH_CHARACTERS", 1)
    predictor = stand_in("classification")
    with held(predictor) as (client, queue):
        midway = queue(["hold" + " " * batching.LARGE_BYTES, "never"])
        eventually(lambda: len(predictor.model.batches) == 2)
        midway.close()
        eventually(lambda: len(queue.submitted) == 1)
        queue(["never"]).close()
        eventually(lambda: len(queue.submitted) == 1)
        predictor.model.released.set()
        for text in ("bat", "bat" + " " * batching.LARGE_BYTES):
            assert client.post("/predict", json={"texts": [text]}).status_code == 200
    assert len(predictor.model.batches) == 4


def test_a_short_request_passes_a_long_one(monkeypatch):
    monkeypatch.setattr(batching, "BATCH_CHARACTERS", 100)
    predictor, document = stand_in("entities"), "Miren Bilbon bizi da. " * 100
    with held(predictor) as (_, queue):
        long, short = queue([document]), queue(["Kaixo"])
        predictor.model.released.set()
        long, short = answer(long), answer(short)
    assert "Kaixo" in predictor.model.batches[1] and len(predictor.model.batches) > 20
    assert long == (200, {"predictions": predictor([document])}) and short[0] == 200


def test_one_huge_text_does_not_keep_small_requests_waiting():
    predictor = stand_in("classification")
    with serving(predictor) as client:
        huge = begin(client, ["hold " * 100_000])
        eventually(lambda: predictor.model.batches)
        assert client.post("/predict", json={"texts": ["bat"]}).status_code == 200
        predictor.model.released.set()
        assert answer(huge)[0] == 200


@pytest.mark.parametrize(("limit", "size"), [("QUEUE_REQUESTS", 3), ("QUEUE_BYTES", 60)])
def test_a_full_queue_refuses_at_once_and_recovers(monkeypatch, limit, size):
    monkeypatch.setattr(intake, limit, size)
    predictor = stand_in("classification")
    with held(predictor) as (client, queue):
        waiting = [queue(["bat"]), queue(["bi"])]
        for content in (b'{"texts": ["hiru"]}', iter([b'{"texts": ["hiru"]}'])):
            refused = client.post("/predict", content=content)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert client.head("/health").status_code == 200
        predictor.model.released.set()
        assert [answer(connection)[0] for connection in waiting] == [200, 200]
        assert client.post("/predict", json={"texts": ["hiru"]}).status_code == 200


def test_32_clients_each_get_their_own_answers(client):
    predictor = stand_in("entities")

    def ask(number):
        texts = [f"Miren {number}-{n} da. Bilbon ez." for n in range(1 + number % 5)]
        return answer(begin(client, texts)) == (200, {"predictions": predictor(texts)})

    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(ask, range(320)))


def test_a_port_or_host_that_cannot_be_used_is_named(capsys):
    predictor = stand_in("classification")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UserError, match=f"Port {port} is taken"):
            serve(predictor, port=port)
    with pytest.raises(SystemExit):
        main(["serve", "bundle", "--port", "70000"])
    assert "a port from 0 to 65535" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"The host `a\.\.b` is not known"):  # no look-up is made
        serve(predictor, "a..b")


@pytest.mark.parametrize(("address", "is_open"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_it_warns_when_others_can_reach_it(monkeypatch, capsys, caplog, address, is_open):
    monkeypatch.setattr(socket.socket, "getsockname", lambda _: (address, 8123))
    monkeypatch.setattr(server.uvicorn.Server, "run", lambda *_: None)
    serve(stand_in("classification"), port=0)
    assert "Serving at http://127.0.0.1:8123 " in capsys.readouterr().out
    assert ("no login" in caplog.text) == is_open


def test_stopping_answers_the_requests_at_hand(monkeypatch):
    monkeypatch.setattr(server, "SECONDS_TO_FINISH", 0.1)
    predictor = stand_in("classification")
    with serving(predictor) as client:
        waiting = begin(client, ["hold"])
        eventually(lambda: predictor.model.batches)
        client.server.should_exit = True
        assert answer(waiting) == (503, {"detail": "The server is stopping."})


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_a_bundle_as_predict_labels_it_and_stops_cleanly(bundle, stop):
    texts = [text for text in TEXTS if text]
    printed = command("predict", bundle, *texts).out.splitlines()
    process = subprocess.Popen(
        [COMMAND, "serve", bundle, "--port", "0", "--allow-host", "ours.example"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        with client_of(
            re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
        ) as client:
            predictions = client.post("/predict", json={"texts": texts}).json()["predictions"]
            assert len(printed) >= len(texts) and predictions == list(map(json.loads, printed))
            assert "<title>Try the model" in client.get("/").text
            about = client.get("/model").json()
            assert (about["bundle"], about["task"], about["system"]) == ("bundle", "ner", "bert")
            assert client.get("/", headers={"Host": "other.example"}).status_code == 403
            assert client.get("/", headers={"Host": "ours.example"}).status_code == 200
            process.send_signal(stop)  # with the connection still open
            assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
    finally:
        process.kill()
