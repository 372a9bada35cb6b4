"""Open the models that MORL trains, and refuse in one line any that cannot work as given."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import transformers

from morl.errors import MorlError
from morl.storage import owned
from morl.storage.formats import RECORD
from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError
from rewards.neural.linear import patch_layers

# A saved model works without these.
_OPTIONAL = (RECORD, "generation_config.json", ".jsonl", ".sha")


@contextmanager
def opened(name: str | Path, trust_remote_code: bool = False) -> Iterator[Checkpoint]:
    """The checkpoint of a folder or a hub name. Within the block, its errors are `MorlError`s."""
    folder = Path(name).expanduser() if str(name).startswith("~") else Path(name)
    if (folder / owned.INCOMING).exists():
        raise MorlError(f"{name} was being replaced when MORL stopped. Run what wrote it again, which finishes that")
    faults = owned.damage(folder) if folder.is_dir() else []
    if faults := [fault for fault in faults if not fault.split()[0].endswith(_OPTIONAL)]:
        raise MorlError(f"{name} is damaged: {'; '.join(faults)}. Restore it, or train it again with --overwrite")
    try:
        yield Checkpoint(str(folder if folder.is_dir() else name), trust_remote_code=trust_remote_code)
    except RewardError as error:
        raise MorlError(str(error)) from error


def check_model(name: str | Path, head: Literal["policy", "classifier"], trust_remote_code: bool = False) -> None:
    """Raise a `MorlError` unless the model can be trained as a policy, or as a classifier with a new head."""
    with opened(name, trust_remote_code) as checkpoint:
        if head == "policy":
            checkpoint.check(policy_head(checkpoint))
        else:
            checkpoint.check("ForSequenceClassification", new_head=True)


def policy_head(checkpoint: Checkpoint) -> str:
    """The `AutoModel` head that writes text with this model. Reads only its config and tokenizer."""
    config, tokenizer, name = checkpoint.config, checkpoint.tokenizer, checkpoint.name
    if config.is_encoder_decoder:
        if getattr(config, "decoder_start_token_id", None) is None:
            raise RewardError(f"{name} cannot be a policy: set decoder_start_token_id in its config.json")
    elif type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        raise RewardError(f"{name} is encoder-only, so it cannot write text. Use a decoder or an encoder-decoder")
    ends = [token for token in token_ids(config, "eos") if 0 <= token < checkpoint.vocabulary_size]
    if ends and not {*tokenizer.added_tokens_decoder, *tokenizer.all_special_ids}.intersection(ends):
        raise RewardError(
            f"{name} has another model's tokenizer: its config ends a text with token {ends[0]}, "
            "which is no special token of the tokenizer"
        )
    if tokenizer.eos_token_id is None and not ends:
        raise RewardError(f"{name} has no end-of-text token, so it cannot be a policy")
    return "ForSeq2SeqLM" if config.is_encoder_decoder else "ForCausalLM"


def load_classifier(name: str | Path, labels: Mapping[str, int]) -> tuple[Any, Any]:
    """A model in fp32 with a head for these labels, which is new unless it had one, and its tokenizer."""
    with opened(name) as checkpoint:
        names = {"label2id": dict(labels), "id2label": {number: label for label, number in labels.items()}}
        return patch_layers(checkpoint.load("ForSequenceClassification", new_head=True, **names)), checkpoint.tokenizer


def token_ids(config: Any, role: str) -> list[int]:
    """The ids that a config gives to "bos", "eos" or "pad"."""
    value = getattr(config, f"{role}_token_id", None)
    return [value] if isinstance(value, int) else list(value or [])
