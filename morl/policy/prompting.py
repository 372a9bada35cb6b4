"""Make a policy of an untrained model, with the prompts of "Prompt-and-Rerank"."""

from dataclasses import replace

from morl import data
from morl.data import Example
from morl.policy import template
from morl.policy.codec import Codec
from morl.policy.delimiters import LINE, PAIRS
from morl.policy.policy import Policy
from morl.settings.methods import Prompting

STYLES = ("source_style", "target_style")
# What each form says of the text, and then of the rewrite.
_FORMS = {
    "vanilla": ("", "{target_style}"),
    "contrastive": (", which is {source_style}", "{target_style}"),
    "negation-v1": (", which is {source_style}", "not {source_style}"),
    "negation-v2": (", which is not {target_style}", "{target_style}"),
}
_BETWEEN_EXAMPLES = "\n###\n"


class Prompter:
    def __init__(self, settings: Prompting) -> None:
        before, after = _FORMS[settings.form]
        usual = f"Here is a text{before}: {{open}}{{source}}{{close}} Here is a rewrite of the text, which is {after}: "
        whole = settings.template or usual + "{open}"
        self._one = whole.replace("{examples}", "")
        self._placed = "{examples}" in whole
        self.template = whole if self._placed else "{examples}" + whole
        pair = PAIRS[settings.delimiter]
        self._delimiters = pair if whole.endswith("{open}") else LINE
        self._styles = {name: style for name in STYLES if (style := getattr(settings, name))}
        self._fixed = {"open": pair.opening, "close": pair.closing, "examples": ""}
        pairs = data.read(settings.examples, pairs=True, needs=self.needs) if settings.examples else []
        # An example keeps the direction in its own columns, if it has them.
        self._pairs = [replace(pair, columns={**self._styles, **pair.columns, **self._fixed}) for pair in pairs]
        self._fixed["examples"] = "".join(map(self._shown, self._pairs))

    @property
    def needs(self) -> list[str]:
        """The columns that rows must have."""
        return [name for name in template.columns(self.template) if name not in self._fixed | self._styles]

    def fill(self, example: Example) -> Example:
        """With the columns that the template reads."""
        return replace(example, columns={**example.columns, **self._styles, **self._fixed})

    def _shown(self, pair: Example) -> str:
        prompt = template.render(self._one, pair)
        gap = "" if self._delimiters.opening or prompt[-1].isspace() else "\n" if self._one.endswith("}") else " "
        return f"{prompt}{gap}{pair.references[0]}{self._delimiters.closing.strip()}{_BETWEEN_EXAMPLES}"

    def rewrite_in(self, reply: str, source: str) -> str:
        """An API's reply without the delimiters, which it may have given one or both of."""
        if not (opening := self._delimiters.opening):
            return reply
        text = reply.strip() if source.startswith(opening) else reply.strip().removeprefix(opening)
        return self._delimiters.inside(text, source) or text

    def load(self, model: str, trust_remote_code: bool = False) -> Policy:
        # Shown the examples in one turn, a small chat model answers with one of them.
        as_turns = not self._placed and Codec(model, trust_remote_code=trust_remote_code).chat
        policy = Policy.load(model, self._one if as_turns else self.template, "", trust_remote_code)
        policy.codec.delimit(self._delimiters)
        policy.codec.show(self._pairs if as_turns else [])
        return policy
