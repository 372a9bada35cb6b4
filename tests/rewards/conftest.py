import functools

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
