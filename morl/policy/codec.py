"""Text to token ids and back. SFT, rollouts, scoring and export all take their framing from here."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from transformers import GenerationConfig

from morl.data import Example
from morl.errors import MorlError
from morl.policy import provenance
from morl.policy.delimiters import Delimiters
from morl.policy.pretrained import opened, policy_head, token_ids
from morl.policy.template import FIELD, columns, render
from rewards.checkpoint import window_of
from rewards.errors import describe

Tokens = tuple[int, ...]

BRACKETS = ("[[ {source} ]] = [[", " ]]")
PLACEHOLDER = "\0source\0"


class Pair(NamedTuple):
    prompt: Tokens
    completion: Tokens
    """The tokens that the policy chooses, EOS included."""
    shortlists: tuple[Tokens, ...] = ()
    """If it was sampled with `top_k`: for each token, those that it was drawn from, with itself first."""

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.completion)


class Request(NamedTuple):
    prompt: Tokens
    draft: Tokens
    """The completion that would copy the source."""
    limit: int
    """The most tokens to generate."""
    closes: Callable[[Sequence[int]], bool] = lambda tokens: False
    """Whether a completion is whole, though it has no EOS."""


class Codec:
    """A model's tokenizer, template and special tokens. Opening one loads no weights."""

    def __init__(
        self, model: str, template: str | None = None, suffix: str | None = None, trust_remote_code: bool = False
    ) -> None:
        with opened(model, trust_remote_code) as checkpoint:
            self.head = policy_head(checkpoint)
        self.name, self.config, self.tokenizer = checkpoint.name, checkpoint.config, checkpoint.tokenizer
        self.seq2seq: bool = self.config.is_encoder_decoder
        self.chat = not self.seq2seq and self.tokenizer.chat_template is not None
        self.window = window_of(self.config, self.tokenizer, unstated=2048)
        self.provenance = provenance.read(self.name)
        if template is None and self.provenance.template is not None:
            template = self.provenance.template
        if template is None:
            template, usual_suffix = ("{source}", "") if self.seq2seq or self.chat else BRACKETS
        else:
            usual_suffix = (self.provenance.suffix or "") if template == self.provenance.template else ""
        if ("", "source") not in FIELD.findall(template):
            raise MorlError(f"policy.template must contain {{source}}, but it is {template!r}")
        self.template = self.provenance.template = template
        self.suffix = self.provenance.suffix = usual_suffix if suffix is None else suffix
        self._find_special_tokens(checkpoint.vocabulary_size)
        self._lead, self._delimiters, self._history = "", Delimiters("", ""), list[dict[str, str]]()
        if not (self.seq2seq or self.chat):
            if template.endswith("}"):
                # Nothing else would tell the model where the prompt ends.
                self.template += "\n"
            self._lead = "" if self.template[-1].isspace() else " "
        self._check_template(checkpoint.vocabulary_size)

    def _check_template(self, embeddings: int) -> None:
        probe = Example(PLACEHOLDER, columns=dict.fromkeys(columns(self.template), "a"))
        try:
            text = self.prompt_text(probe)
        except Exception as error:  # A chat template is a program.
            raise MorlError(f"the chat template of {self.name} fails: {describe(error)}") from error
        if PLACEHOLDER not in text:
            raise MorlError(f"the chat template of {self.name} leaves out the user's message")
        if (token := max(self.prompt(replace(probe, source="a")))) >= embeddings:
            raise MorlError(
                f"{self.name} has no embedding for {self.tokenizer.decode([token])}, which its prompt needs"
            )

    def delimit(self, delimiters: Delimiters) -> None:
        """Have completions end at a delimiter. If there is an opening one, the template ends with it."""
        if delimiters.opening:
            self.template, self._lead, self.suffix = self.template.removesuffix("\n"), "", delimiters.closing
        if delimiters.opening or not (self.chat or self.seq2seq):
            self._delimiters = delimiters

    def show(self, pairs: Iterable[Example]) -> None:
        """Open a chat with these, as earlier turns."""
        for pair in pairs:
            reply = self._delimiters.opening + pair.references[0] + self.suffix
            self._history += [{"role": "user", "content": self._asked(pair)}, {"role": "assistant", "content": reply}]

    def _find_special_tokens(self, embeddings: int) -> None:
        tokenizer = self.tokenizer
        declared = {role: token_ids(self.config, role) for role in ("bos", "eos", "pad")}
        for role, ids in declared.items():
            # Galactica's tokenizer declares none, but has them in its vocabulary.
            if getattr(tokenizer, f"{role}_token") is None and ids and 0 <= ids[0] < len(tokenizer):
                setattr(tokenizer, f"{role}_token", tokenizer.convert_ids_to_tokens(ids[0]))
        self.eos: int = tokenizer.eos_token_id
        self.stops = {self.eos, *declared["eos"]}
        self.pad: int = self.eos if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self.bos: int = self.eos if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        self.start: Tokens = ()
        """What an encoder-decoder's decoder is given before its first choice."""
        if self.seq2seq:
            framed = tokenizer(text_target="a").input_ids
            self.start = (
                self.config.decoder_start_token_id,
                *framed[: framed.index(tokenizer.encode("a", add_special_tokens=False)[0])],
            )
        # Framing tokens mark where texts and turns begin and end. Other special tokens, such as `<note>`, are text.
        roles = ("bos", "eos", "pad", "unk", "cls", "sep", "mask")
        named = {getattr(tokenizer, f"{role}_token_id") for role in roles} - {None}
        added = {*self.start, *self.stops, *declared["bos"], *declared["pad"], *tokenizer("").input_ids}
        chat = str(tokenizer.chat_template or "")
        self._framing = named | {
            number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special
            and (number in added or number >= embeddings or token.content in chat or "<extra_id_" in token.content)
        }
        self._special = re.compile("|".join(map(re.escape, tokenizer.convert_ids_to_tokens(list(self._framing)))))
        self.unknown = {tokenizer.unk_token_id} - {None, self.bos, self.pad, *self.stops}
        """The token that stands for text outside the vocabulary, if there is one."""

    def plain(self, text: str) -> Tokens:
        """The tokens of a user's text, which stays text even where it spells a framing token."""
        literal = self._special.search(text) is not None
        encoded = self.tokenizer(text, add_special_tokens=False, split_special_tokens=literal, verbose=False)
        return tuple(encoded.input_ids)

    def round_trip(self, text: str) -> str:
        """What is left of a text once it has been encoded and decoded."""
        return self._decoded(self.plain(text)).strip()

    def can_write(self, text: str) -> bool:
        """Whether the tokenizer represents every character of a text, whitespace aside."""
        return "".join(self.round_trip(text).split()) == "".join(text.split())

    def prompt_text(self, example: Example) -> str:
        if not self.chat:
            return self._asked(example)
        messages = [*self._history, {"role": "user", "content": self._asked(example)}]
        text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return text + self._delimiters.opening

    def _asked(self, example: Example) -> str:
        text, opening = render(self.template, example), self._delimiters.opening
        return text.removesuffix(opening).rstrip() if opening and (self.chat or self.seq2seq) else text

    def prompt(self, example: Example) -> Tokens:
        literal = self._special.search(example.source) is not None
        text = self.prompt_text(replace(example, source=PLACEHOLDER) if literal else example)
        if not literal:
            return tuple(self.tokenizer(text, add_special_tokens=not self.chat, verbose=False).input_ids)
        first, *rest = (self.tokenizer(part, add_special_tokens=False).input_ids for part in text.split(PLACEHOLDER))
        body = [*first, *(token for part in rest for token in (*self.plain(example.source), *part))]
        framed = self.tokenizer("a", add_special_tokens=not self.chat).input_ids
        opening = framed.index(self.plain("a")[0])
        return (*framed[:opening], *body, *framed[opening + len(self.plain("a")) :])

    def completion(self, text: str) -> Tokens:
        return (*self.plain(self._lead + text + self.suffix), self.eos)

    def text(self, completion: Iterable[int], source: str = "") -> str:
        if (inside := self._inside(completion, source)) is not None:
            return inside.strip()
        return self._decoded(completion).strip().removesuffix(self.suffix.strip()).strip()

    def _decoded(self, tokens: Iterable[int]) -> str:
        kept = [token for token in tokens if token not in self._framing and token not in self.stops]
        return self.tokenizer.decode(kept, clean_up_tokenization_spaces=False)

    def _inside(self, completion: Iterable[int], source: str) -> str | None:
        if not self._delimiters.closing:
            return None
        text = self._decoded(completion)
        # An encoder-decoder was not given the opening delimiter, and may write it.
        text = text.lstrip().removeprefix(self._delimiters.opening) if self.seq2seq else text
        return self._delimiters.inside(text, source)

    def room(self, prompt: Tokens) -> int:
        """How many tokens the model's window leaves for a completion."""
        if len(prompt) > self.window:
            return 0
        return self.window - len(self.start if self.seq2seq else prompt)

    def request(self, example: Example, max_new_tokens: int | None = None) -> Request:
        prompt, draft = self.prompt(example), self.completion(example.source)
        limit = max_new_tokens or max(2 * len(draft), self.provenance.longest_target) + 16
        request = Request(prompt, draft, min(limit, self.room(prompt)))
        if not self._delimiters.closing:
            return request
        return request._replace(closes=lambda tokens: self._inside(tokens, example.source) is not None)

    def fits(self, example: Example) -> bool:
        """Whether the window holds the prompt and a rewrite somewhat longer than the source."""
        return 1.2 * len(self.completion(example.source)) <= self.room(self.prompt(example))

    def generation_config(self) -> Any:
        """Plain greedy search under this framing, free of the bans and beams that checkpoints ship with."""
        return GenerationConfig(
            bos_token_id=self.bos,
            pad_token_id=self.pad,
            eos_token_id=sorted(self.stops),
            decoder_start_token_id=self.start[0] if self.start else None,
            forced_bos_token_id=self.start[1] if len(self.start) > 1 else None,
            max_length=self.window,
        )
