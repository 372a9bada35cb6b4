import functools
import json
import logging
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

# Tiny models gain nothing from threads, and the tests run several processes at once.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
# No test may depend on the hub, or on what was once fetched from it.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.path.join(os.path.dirname(__file__), "no-models")}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests marked any_device, on the GPU")


def pytest_configure(config):
    """Most tests compare runs bit for bit or start several processes, so they use the CPU on any machine."""
    config.addinivalue_line("markers", "any_device: follows the model's device, and so runs with --gpu too")
    if not config.option.gpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
        return
    import torch

    if not torch.cuda.is_available():
        raise pytest.UsageError("--gpu: torch finds no GPU")
    config.option.markexpr = "any_device"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("bart")` is the folder of a tiny BART."""
    from tests.tiny import build

    return functools.cache(lambda family: build(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def copier(tiny, tmp_path_factory):
    """The folder of a tiny policy that has learnt to copy."""
    from morl.pipeline import stages
    from tests import jobs

    folder = tmp_path_factory.mktemp("copier")
    rows = jobs.write_rows(folder / "a.jsonl", [{"source": text, "target": text} for text in jobs.sentences(600)])
    sft = {"epochs": 12, "learning_rate": 1e-2, "batch_size": 64, "holdout": 0}
    stages.run(jobs.recipe(folder, tiny("llama"), data={"train": rows}, sft=sft))
    return str(folder / "run/sft")


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
        self.server.prompts.append(prompt)
        self.server.authorization = self.headers["Authorization"]
        status, body = 200, self.server.reply(prompt)
        if isinstance(body, tuple):
            status, body = body
        else:
            body = {"choices": [{"message": {"role": "assistant", "content": body}}]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """A local chat API. Set `reply` to a function from a prompt to a text, or to (status, body)."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as running:
        running.prompts, running.reply = [], str.upper
        running.url = f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def morl(monkeypatch, capfd, tmp_path):
    """Run a command in this process, and return its status, stdout and stderr."""
    from morl.cli.main import main

    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("morl")

    def run(*words):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["morl", *map(str, words)])
            for name, value in {"handlers": [], "propagate": True}.items():
                patch.setattr(log, name, value)
            capfd.readouterr()
            with pytest.raises(SystemExit) as stop:
                main()
        return stop.value.code, *capfd.readouterr()

    return run
