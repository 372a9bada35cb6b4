"""Open a Hugging Face model, and refuse one that cannot work. Metrics load theirs on first use, and share them."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

from rewards.errors import RewardError, describe

_ROLES = ("user", "assistant")

# Weak, so that a model's memory is freed with the last metric that uses it.
_LOADED: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


@dataclass(eq=False)
class Checkpoint:
    """A hub name or folder, and how to run it. The later fields are every model metric's options."""

    name: str
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = "float32"
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.device and not re.fullmatch(r"(cpu|cuda|mps|xpu|npu|hpu)(:\d+)?", self.device):
            raise RewardError(f"device must be like cpu, cuda or cuda:1, not {self.device!r}")
        self._held: dict[str, Any] = {}

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        return self.pretrained(AutoConfig)

    @property
    def vocabulary_size(self) -> int:
        """How many tokens the model has embeddings for."""
        return getattr(self.config.get_text_config(), "vocab_size", None) or len(self.tokenizer)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        size = getattr(self.config.get_text_config(), "vocab_size", None)
        tokenizer = self.pretrained(AutoTokenizer)
        # Given a folder with no tokenizer files, transformers makes one that knows no words.
        if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
            raise RewardError(f"{self.name} has no tokenizer files")
        if size:
            # Some models list special tokens that they have no embedding for, as bart-large-cnn does its `<mask>`.
            spare = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
            spare -= {getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad", "unk", "cls", "sep")}
            # Embeddings are often padded to a round number, but never by this much.
            if set(range(size, len(tokenizer))) - spare or size - len(tokenizer) > max(size / 4, 1024):
                raise RewardError(
                    f"{self.name} has a tokenizer of {len(tokenizer):,} tokens and embeddings for {size:,}. "
                    "Give it its own tokenizer, or resize its embeddings"
                )
        return tokenizer

    def encode(self, *texts: list[str], **settings: Any) -> Any:
        """Tokenise without truncating. A text that spells out `</s>` stays ordinary text."""
        settings = {"split_special_tokens": True, "truncation": False, "verbose": False} | settings
        return self.tokenizer(*texts, **settings)

    def encode_chats(self, chats: Sequence[tuple[str, ...]]) -> Any:
        """Tokenise (question,), ready for an answer, or (question, answer), by the chat template."""
        texts = [
            self.tokenizer.apply_chat_template(
                [{"role": role, "content": self.defuse(text)} for role, text in zip(_ROLES, chat, strict=False)],
                add_generation_prompt=len(chat) == 1,
                tokenize=False,
            )
            for chat in chats
        ]
        return self.encode(texts, add_special_tokens=False, split_special_tokens=False)

    def defuse(self, text: str) -> str:
        """Break up special tokens in a text that goes into a template with real ones."""
        for token in self._special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text

    @cached_property
    def _special_tokens(self) -> list[str]:
        return [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]

    def weights(self, head: str) -> Any:
        """The model under `transformers.AutoModel{head}`, such as `ForCausalLM`: frozen, and shared between metrics."""

        def load(device: str) -> Any:
            import torch

            from rewards.neural.linear import patch_layers, to_mixed_precision

            if self._dtype == "float32" or not head.endswith("LM"):
                return self.load(head).to(device)
            model = patch_layers(self.load(head, dtype="auto").requires_grad_(False))
            return to_mixed_precision(model, getattr(torch, self._dtype)).to(device)

        return self._shared(head, load)

    def load(self, head: str, new_head: bool = False, **settings: Any) -> Any:
        """A copy of that model on the CPU. All its weights come from the files, unless `new_head` allows one."""
        import transformers

        return self._load(getattr(transformers, f"AutoModel{head}"), new_head, **{"dtype": self._dtype} | settings)

    def check(self, head: str, new_head: bool = False) -> None:
        """Raise what `load` would. Weights are only memory-mapped, and any not yet downloaded are left to `load`."""
        from huggingface_hub import try_to_load_from_cache

        _ = self.tokenizer
        files = (
            f"{name}{index}" for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
        )
        if Path(self._location).is_dir() or any(isinstance(try_to_load_from_cache(self.name, f), str) for f in files):
            with _apart_from_training():
                self.load(head, new_head, dtype="auto")

    def _load(self, kind: Any, new_head: bool = False, **settings: Any) -> Any:
        with quietly():
            model, report = self.pretrained(kind, output_loading_info=True, ignore_mismatched_sizes=True, **settings)
        if fault := next(_faults(model, report, new_head), None):
            raise RewardError(f"{self.name} {fault.replace('{kind}', kind.__name__)}")
        return model

    def sentence_encoder(self) -> Any:
        """The model as a `SentenceTransformer`."""

        def load(device: str) -> Any:
            from sentence_transformers import SentenceTransformer

            with self._explained():
                options = {"trust_remote_code": self.trust_remote_code, "model_kwargs": {"dtype": self._dtype}}
                model = SentenceTransformer(self._location, device=device, **options)
            # It does not tell what was wrong with the weights.
            self._load(type(model.transformers_model), dtype="auto")
            return model

        return self._shared("sentences", load)

    def window(self, model: Any) -> int:
        """The most tokens that `model` can read at once."""
        return window_of(model.config, self.tokenizer, model)

    @property
    def _dtype(self) -> str:
        """`auto` is bfloat16 where the device has it."""
        if self.dtype != "auto":
            return self.dtype
        return "bfloat16" if has_bf16(self.device) else "float32"

    @property
    def _location(self) -> str:
        return str(Path(self.name).expanduser()) if self.name.startswith("~") else self.name

    def pretrained(self, kind: Any, **settings: Any) -> Any:
        """`kind.from_pretrained`, which never asks to run a model's own code, and fails in one line."""
        with self._explained():
            return kind.from_pretrained(self._location, trust_remote_code=self.trust_remote_code, **settings)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        is_folder = Path(self._location).is_dir()
        if not is_folder and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", self._location):
            raise RewardError(f"there is no model folder {self.name}")
        try:
            yield
        except Exception as error:  # A damaged file raises whatever its parser does.
            if "trust_remote_code" in str(error):
                raise RewardError(f"{self.name} runs its own code. If you trust it, set trust_remote_code") from error
            what = "the model in that folder" if is_folder else "it as a folder or as a hub name"
            raise RewardError(f"{self.name}: cannot open {what}: {describe(error)}") from error

    def _shared(self, kind: str, load: Callable[[str], Any]) -> Any:
        if kind not in self._held:
            import torch

            from rewards.neural.linear import patch_layers

            device = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
            if device == "cuda":
                device = f"cuda:{torch.cuda.current_device()}"
            key = (self._identity(), kind, device, self._dtype, self.trust_remote_code)
            model = _LOADED.get(key)
            if model is None:
                with _apart_from_training():
                    model = _LOADED[key] = patch_layers(load(device).eval().requires_grad_(False))
            self._held[kind] = model
        return self._held[kind]

    def _identity(self) -> Any:
        """For a folder, its contents count too: a scorer may be trained again in this process."""
        folder = Path(self._location)
        if not folder.is_dir():
            return self.name
        files = [file for file in folder.iterdir() if file.is_file()]
        return folder.resolve(), max((file.stat().st_mtime_ns for file in files), default=0)


def has_bf16(device: str | None = None) -> bool:
    """Whether bf16 is fast on a device: by default a GPU if there is one, else the CPU."""
    import torch

    kind = device.partition(":")[0] if device else "cuda" if torch.cuda.is_available() else "cpu"
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return kind == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def window_of(config: Any, tokenizer: Any, model: Any = None, unstated: int = 512) -> int:
    """The most tokens that a model reads at once. Only an encoder needs its `model` to tell."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    # RoBERTa and its relatives number positions from one past the padding id.
    reserved = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None) if model else None
    if positions and positions > 0:
        return positions - (0 if reserved is None else reserved + 1)
    declared = tokenizer.model_max_length  # 1e30 when the tokenizer does not say.
    return declared if declared < 1e9 else unstated


def _faults(model: Any, report: dict[str, Any], new_head: bool) -> Iterator[str]:
    """What is wrong with a loaded model. transformers only warns, and fills the gaps with random weights."""
    prefix = f"{model.base_model_prefix}."

    def is_needed(key: str) -> bool:
        if model.base_model is model:
            return "pooler" not in key
        return not new_head or (key.startswith(prefix) and "pooler" not in key)

    def layer_of(key: str) -> str:
        return re.sub(r"\.\d+\.", ".N.", key.removeprefix(prefix)).removesuffix(".weight").removesuffix(".bias")

    unused = sorted(report["unexpected_keys"])
    missing = sorted(filter(is_needed, report["missing_keys"]))
    for key in missing:
        if wrapped := [other for other in unused if other.endswith(f".{key}")]:
            yield f"has weights under a wrapper's names, such as {wrapped[0]} for {key}. Save the unwrapped model"
    yield from (f"was not trained as an {{kind}}: it lacks {key}" for key in missing)
    for key, saved, expected in sorted(report["mismatched_keys"]):
        if is_needed(key):
            yield f"does not match its config: {key} has shape {list(saved)}, not {list(expected)}"
    layers = {layer_of(key) for key in model.state_dict() if key.endswith(".weight")}
    yield from (f"does not match its config, which has no place for {key}" for key in unused if layer_of(key) in layers)
    for key, weight in model.named_parameters():
        if weight.numel() and not all(bound.isfinite() for bound in weight.detach().aminmax()):
            yield f"has NaN or infinite values in {key}"


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bar and warnings. Those that matter are errors in `_faults`."""
    from transformers.utils import logging

    with contextlib.ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


@contextlib.contextmanager
def _apart_from_training() -> Iterator[None]:
    """Load without touching a trainer's random state, and without being sharded by its ZeRO-3."""
    import torch
    from transformers.integrations import deepspeed

    config = deepspeed.deepspeed_config() and deepspeed._hf_deepspeed_config_weak_ref()  # It has no public getter.
    deepspeed.unset_hf_deepspeed_config()
    try:
        with torch.random.fork_rng(devices=[]), quietly():
            yield
    finally:
        if config:
            deepspeed.set_hf_deepspeed_config(config)
