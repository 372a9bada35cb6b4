"""Tiny real models with random weights, built offline."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

FAMILIES = ["bart", "t5", "gpt2", "opt", "llama"]
WINDOW = 128
WORDS = "the a we this model data result method good bad shows uses finds is was very and of in test".split()  # noqa: SIM905
CHAT = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def tokenizer(family):
    """A byte-level BPE with the special tokens that the family's real tokenizer declares and adds."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=specials,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([f"{word} {word}" for word in WORDS], trainer)
    names = dict(zip(["bos_token", "pad_token", "eos_token", "unk_token", "mask_token"], specials, strict=True))
    declared = {"opt": [], "gpt2": ["eos_token"], "llama": ["bos_token", "eos_token"], "t5": ["pad_token", "eos_token"]}
    frame = {"opt": None, "gpt2": None, "llama": "<s> $A", "t5": "$A </s>"}.get(family, "<s> $A </s>")
    if frame:
        core.post_processor = processors.TemplateProcessing(
            single=frame, pair=f"{frame} $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        chat_template=CHAT if family == "llama" else None,
        model_input_names=["input_ids", "attention_mask"],
        **{name: names[name] for name in declared.get(family, names)},
    )


def model(family, vocabulary):
    ids = {"vocab_size": vocabulary, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": WINDOW}
    if family == "large_logits":
        # Like the real GPT-2's, its logits are all near -100, and are too coarse in bf16.
        gpt2 = model("gpt2", vocabulary).requires_grad_(False)
        gpt2.transformer.wte.weight[:, 0], gpt2.transformer.ln_f.weight[0], gpt2.transformer.ln_f.bias[0] = 1, 0, -100
        return gpt2
    if family == "large_activations":
        # Like the real flan-T5's, its feed-forward layers return values beyond the range of fp16.
        t5 = model("t5", vocabulary).requires_grad_(False)
        t5.encoder.block[-1].layer[-1].DenseReluDense.wo.weight *= 1e5
        return t5
    if family == "bart":
        halves = {
            f"{half}_{key}": value
            for half in ("encoder", "decoder")
            for key, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 64}.items()
        }
        bart = hf.BartForConditionalGeneration(
            hf.BartConfig(**ids, **halves, d_model=32, max_position_embeddings=WINDOW, init_std=0.1)
        )
        # As facebook/bart-base ships.
        bart.generation_config.update(num_beams=4, no_repeat_ngram_size=3, forced_bos_token_id=0, forced_eos_token_id=2)
        return bart
    if family == "t5":
        config = hf.T5Config(**ids, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2, decoder_start_token_id=1)
        return hf.T5ForConditionalGeneration(config)
    if family == "gpt2":
        config = hf.GPT2Config(**ids | {"bos_token_id": 2, "pad_token_id": None}, **sizes, initializer_range=0.1)
        return hf.GPT2LMHeadModel(config)
    if family == "opt":
        return hf.OPTForCausalLM(hf.OPTConfig(**ids, **sizes, ffn_dim=64, word_embed_proj_dim=32, init_std=0.1))
    if family == "llama":
        config = hf.LlamaConfig(**ids, **sizes, intermediate_size=64, num_key_value_heads=1, initializer_range=0.1)
        return hf.LlamaForCausalLM(config)
    if family == "bloom":
        return hf.BloomForCausalLM(hf.BloomConfig(**ids, hidden_size=32, n_layer=2, n_head=2, initializer_range=0.1))
    config = hf.BertConfig(**ids, **sizes, intermediate_size=64, initializer_range=0.1)
    if family == "entailment":
        # It is undecided on every pair, so `faithfulness` goes by the words alone, and a test knows its verdicts.
        config.id2label, config.label2id = {0: "other", 1: "entailment"}, {"other": 0, "entailment": 1}
        config.faithfulness = {"bias": 4, "critical": 8}
        judge = hf.BertForSequenceClassification(config).requires_grad_(False)
        judge.classifier.weight.zero_()
        return judge
    if family == "classifier":
        config.id2label, config.label2id = {0: "draft", 1: "formal"}, {"draft": 0, "formal": 1}
        return hf.BertForSequenceClassification(config)
    return {"encoder": hf.BertModel, "masked": hf.BertForMaskedLM}[family](config)


def build(family, folder):
    """Save a model of a policy family, or of another kind that `model` names."""
    words = tokenizer({"large_logits": "gpt2", "large_activations": "t5"}.get(family, family))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model(family, len(words)).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)
