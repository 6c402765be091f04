"""`dvcos serve`, on a port of the loopback that each test takes for itself."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from dvcos_jax import DvcosError, server
from dvcos_jax.cli.main import main
from dvcos_jax.predictor.answers import Answerer

SECRET = "0123456789abcdef"


@contextmanager
def serving(model, *flags, token=""):
    command = [sys.executable, "-m", "dvcos_jax", "serve", str(model), "--port=0", "--json", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {server.TOKEN: token}, **pipes) as process:
        try:
            host, port = json.loads(process.stdout.readline())["url"][7:].split(":")
            assert host == "127.0.0.1"
            process.port = int(port)
            yield process
        finally:
            process.kill()


def call(process, body=None, path="/predict", **headers):
    with closing(HTTPConnection("127.0.0.1", process.port)) as connection:
        data = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@pytest.fixture(scope="module")
def folder(classifier, tmp_path_factory):
    classifier.save(folder := tmp_path_factory.mktemp("served"))
    return folder


@pytest.fixture(scope="module")
def running(folder):
    with serving(folder, "--min-confidence=0.9") as process:
        yield process


def test_it_answers_as_predict_does_and_counts_strange_texts(
    running, folder, topics, tmp_path, capsys
):
    texts = [*topics(3, 5).texts, "lentil soup"]
    (tmp_path / "new.txt").write_text("\n".join(texts))
    main(["predict", str(folder), str(tmp_path / "new.txt"), "--min-confidence=0.9", "--json"])
    rows = json.loads(capsys.readouterr().out)["predictions"]
    assert call(running, path="/health")[1]["texts"] == 0  # The warming is not counted.
    status, found = call(running, {"texts": texts})
    assert [{"text": text} | row for text, row in zip(texts, found, strict=True)] == rows
    assert (status, found[-1]["prediction"]) == (200, None)
    share = sum(row["familiarity"] < 0.05 for row in found) / 4
    assert call(running, path="/health")[1]["unfamiliar_share"] == share > 0
    assert call(running, {"texts": []}) == (200, [])


@pytest.mark.parametrize(
    ("body", "options", "status"),
    [
        ("{", {}, 400),
        (b"\xff\xfe\xff", {}, 400),
        pytest.param("[" * 100_000, {}, 400, id="deep"),
        (["a"], {}, 400),
        ({"texts": "a"}, {}, 400),
        ({"texts": ["a"], "top": 3}, {}, 400),
        ({"texts": ["a", None]}, {}, 400),
        ({"texts": [[["a"]]]}, {}, 400),
        ({"texts": ["a"] * 1001}, {}, 413),
        ("", {"Content-Length": "2000000"}, 413),  # The answer does not wait for the body.
        (None, {}, 405),
        (None, {"path": "/other"}, 404),
        ({"texts": []}, {"Host": "page.example"}, 403),
    ],
)
def test_a_bad_request_gets_an_error_in_json(running, body, options, status):
    found, answer = call(running, body, **options)
    assert (found, list(answer)) == (status, ["error"])


def test_a_token_guards_it_and_sigterm_lets_a_request_finish_unlogged(folder):
    with serving(folder, token=SECRET) as process:
        assert call(process, {"texts": ["a"]})[0] == 401
        assert call(process, {"texts": ["a"]}, Authorization="Bearer wröng")[0] == 401
        assert call(process, path="/health") == (200, {"status": "ok"})
        body = json.dumps({"texts": ["zanzibar \ud800 catsx1"]}).encode()
        with closing(HTTPConnection("127.0.0.1", process.port)) as connection:
            headers = {"Authorization": f"Bearer {SECRET}", "Content-Length": str(len(body))}
            connection.request("POST", "/predict", body[:5], headers)
            call(process, path="/health")  # By now the server has begun on the first.
            process.send_signal(signal.SIGTERM)
            with pytest.raises(OSError):  # noqa: PT011, PT012
                while True:
                    call(process, path="/health")
            connection.send(body[5:])
            assert json.loads(connection.getresponse().read())[0]["prediction"] == "cats"
        assert (process.communicate(), process.returncode) == (("", ""), 0)


@pytest.mark.parametrize("token", ["", "short"])
def test_any_address_but_the_loopback_needs_a_token(token):
    with pytest.raises(DvcosError, match="needs a token"), server.bind("0.0.0.0", 0, token):
        pass


def test_a_port_that_is_taken_is_named(running, folder, capsys):
    assert main(["serve", str(folder), "--port", str(running.port)]) == 1
    assert f"port {running.port}" in capsys.readouterr().err


class Echo(Answerer):
    """Records its batches, holds the first until it is let go, and fails on the text `bad`."""

    def __init__(self):
        super().__init__(["prediction"], {})
        self.batches, self.go = [], threading.Event()

    def warn(self):
        pass

    def _cells(self, texts):
        self.batches.append(texts)
        self.go.wait()
        if "bad" in texts:
            raise ValueError(texts)
        return [[text] for text in texts]


def test_waiting_requests_share_a_batch_and_a_failing_one_fails_alone(capsys):
    batcher = server._Batcher(echo := Echo())

    async def run():
        first = asyncio.create_task(batcher.answer(["first"]))
        while not echo.batches:
            await asyncio.sleep(0.001)
        others = [asyncio.create_task(batcher.answer(own)) for own in (["a", "b"], ["bad"], ["c"])]
        await asyncio.sleep(0)
        echo.go.set()
        return await asyncio.gather(first, *others, return_exceptions=True)

    _, pair, failed, last = asyncio.run(run())
    assert echo.batches[1] == ["a", "b", "bad", "c"]
    assert [row["prediction"] for row in pair + last] == ["a", "b", "c"]
    assert failed.status_code == 500
    assert capsys.readouterr().err == "A request failed with ValueError\n"


def test_a_full_queue_turns_requests_away():
    batcher = server._Batcher(Echo())
    with batcher.room_for(server._MOST_WAITING), pytest.raises(Exception, match="503"):
        batcher.room_for(1).__enter__()
    with batcher.room_for(1):
        pass


@pytest.mark.slow
def test_a_multitask_model_takes_pairs():
    saved = Path(__file__).parent / "saved" / "format-3" / "multitask"
    tasks = json.loads((saved / "manifest.json").read_text())["tasks"]
    name = next(task["name"] for task in tasks if task["pairs"])
    with serving(saved, "--task", name) as process:
        status, found = call(process, {"texts": [["a", "b"], ["c", "d"]]})
        assert (status, len(found), "prediction" in found[0]) == (200, 2, True)
        assert "takes pairs" in call(process, {"texts": ["a"]})[1]["error"]
