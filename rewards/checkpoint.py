"""A metric's model: named at once, loaded on first use, and shared between metrics."""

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
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.device and not re.fullmatch(r"(cpu|cuda|mps|xpu|npu|hpu)(:\d+)?", self.device):
            raise RewardError(f"device must be like cpu, cuda or cuda:1, not {self.device!r}")
        self._held: dict[str, Any] = {}

    @cached_property
    def config(self) -> Any:
        return self._pretrained("AutoConfig")

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = self._pretrained("AutoTokenizer")
        # Given a folder with no tokenizer files, transformers makes one that knows no words.
        if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
            raise RewardError(f"{self.name} has no tokenizer files")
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
        """The model under `transformers.AutoModel{head}`, such as `ForCausalLM`."""

        def load(device: str) -> Any:
            model, report = self._pretrained(f"AutoModel{head}", dtype=self.dtype, output_loading_info=True)
            # transformers fills a missing head at random, which would make every score noise.
            if missing := sorted(key for key in report["missing_keys"] if head or "pooler" not in key):
                raise RewardError(f"{self.name} was not trained as an AutoModel{head}: it lacks {missing[0]}")
            return model.to(device)

        return self._shared(head, load)

    def sentence_encoder(self) -> Any:
        """The model as a `SentenceTransformer`."""

        def load(device: str) -> Any:
            from sentence_transformers import SentenceTransformer

            return SentenceTransformer(
                self._location,
                device=device,
                trust_remote_code=self.trust_remote_code,
                model_kwargs={"dtype": self.dtype},
            )

        return self._shared("sentences", load)

    def window(self, model: Any) -> int:
        """The most tokens that `model` can read at once."""
        return window_of(model.config, self.tokenizer, model)

    @property
    def _location(self) -> str:
        return str(Path(self.name).expanduser()) if self.name.startswith("~") else self.name

    def _pretrained(self, auto_class: str, **settings: Any) -> Any:
        import transformers

        location = self._location
        if not Path(location).is_dir() and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", location):
            raise RewardError(f"there is no model folder {self.name}")
        try:
            return getattr(transformers, auto_class).from_pretrained(
                location, trust_remote_code=self.trust_remote_code, **settings
            )
        except (OSError, ValueError) as error:
            where = "its folder" if Path(location).is_dir() else "the hub, and there is no such folder"
            raise RewardError(f"cannot load {self.name} from {where}: {describe(error)}") from error

    def _shared(self, kind: str, load: Callable[[str], Any]) -> Any:
        if kind not in self._held:
            import torch

            from rewards.neural.linear import quicken

            device = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
            if device == "cuda":
                device = f"cuda:{torch.cuda.current_device()}"
            key = (self._identity(), kind, device, self.dtype, self.trust_remote_code)
            model = _LOADED.get(key)
            if model is None:
                with _apart_from_training():
                    model = _LOADED[key] = quicken(load(device).eval().requires_grad_(False))
            self._held[kind] = model
        return self._held[kind]

    def _identity(self) -> Any:
        """For a folder, its contents count too: a scorer may be trained again in this process."""
        folder = Path(self._location)
        if not folder.is_dir():
            return self.name
        files = [file for file in folder.iterdir() if file.is_file()]
        return folder.resolve(), max((file.stat().st_mtime_ns for file in files), default=0)


def window_of(config: Any, tokenizer: Any, model: Any = None, unstated: int = 512) -> int:
    """The most tokens that a model reads at once. Only an encoder needs its `model` to tell."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    # RoBERTa and its relatives number positions from one past the padding id.
    reserved = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None) if model else None
    if positions and positions > 0:
        return positions - (0 if reserved is None else reserved + 1)
    declared = tokenizer.model_max_length  # 1e30 when the tokenizer does not say.
    return declared if declared < 1e9 else unstated


@contextlib.contextmanager
def _apart_from_training() -> Iterator[None]:
    """Load without touching a trainer's random state, its ZeRO-3 sharding or its progress bar."""
    import torch
    from transformers.integrations import deepspeed
    from transformers.utils import logging

    with contextlib.ExitStack() as restore:
        restore.enter_context(torch.random.fork_rng(devices=[]))
        restore.callback(setattr, deepspeed, "_hf_deepspeed_config_weak_ref", deepspeed._hf_deepspeed_config_weak_ref)
        deepspeed.unset_hf_deepspeed_config()
        # The one warning that matters, about missing weights, is an error in `Checkpoint.weights`.
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield
