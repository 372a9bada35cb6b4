import functools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture(scope="session")
def variant(tiny, tmp_path_factory):
    """Folders of tiny models of kinds that only the metrics need."""
    import torch
    import transformers as hf

    from tests.tiny import WINDOW, tokenizer

    @functools.cache
    def build(kind):
        words = tokenizer("llama" if kind == "chat_reward" else "masked")
        shape = {"vocab_size": len(words), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
        shape |= {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        shape |= {"max_position_embeddings": WINDOW, "initializer_range": 0.2}
        nli = {"id2label": dict(enumerate(["contradiction", "neutral", "ENTAILMENT"]))}
        makers = {
            "reward": lambda: hf.BertForSequenceClassification(hf.BertConfig(**shape, num_labels=1)),
            "chat_reward": lambda: hf.LlamaForSequenceClassification(hf.LlamaConfig(**shape, num_labels=1)),
            "no_pad": lambda: hf.GPT2ForSequenceClassification(hf.AutoConfig.from_pretrained(tiny("gpt2"))),
            "nli": lambda: hf.BartForSequenceClassification(hf.AutoConfig.from_pretrained(tiny("bart"), **nli)),
            "roberta": lambda: hf.RobertaForMaskedLM(hf.RobertaConfig(**shape)),
            "scaled_logits": lambda: hf.CohereForCausalLM(hf.CohereConfig(**shape, logit_scale=0.5)),
            "biased_bart": lambda: hf.AutoModelForSeq2SeqLM.from_pretrained(tiny("bart")),
        }
        with torch.random.fork_rng():
            torch.manual_seed(0)
            model = makers[kind]()
            if kind == "biased_bart":
                model.final_logits_bias.normal_()
        folder = tmp_path_factory.mktemp(kind)
        model.save_pretrained(folder)
        words.save_pretrained(folder)
        return str(folder)

    return build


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
