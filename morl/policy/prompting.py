"""Make a policy of an untrained model, with the prompts of "Prompt-and-Rerank"."""

from dataclasses import replace

from morl import data
from morl.data import Example
from morl.policy import template
from morl.policy.delimiters import LINE, PAIRS
from morl.policy.policy import Policy
from morl.recipe.methods import Prompting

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
        self.template = whole if "{examples}" in whole else "{examples}" + whole
        pair = PAIRS[settings.delimiter]
        self._delimiters = pair if whole.endswith("{open}") else LINE
        self._styles = {name: style for name in STYLES if (style := getattr(settings, name))}
        self._fixed = {"open": pair.opening, "close": pair.closing, "examples": ""}
        if settings.examples:
            self._fixed["examples"] = "".join(
                map(self._shown, data.read(settings.examples, pairs=True, needs=self.needs))
            )

    @property
    def needs(self) -> list[str]:
        """The columns that rows must have."""
        return [name for name in template.columns(self.template) if name not in self._fixed | self._styles]

    def fill(self, example: Example) -> Example:
        """With the columns that the template reads."""
        return replace(example, columns={**example.columns, **self._styles, **self._fixed})

    def _shown(self, pair: Example) -> str:
        """An example keeps the direction in its own columns, if it has them."""
        prompt = template.render(self._one, replace(pair, columns={**self._styles, **pair.columns, **self._fixed}))
        gap = "" if self._delimiters.opening or prompt[-1].isspace() else "\n" if self._one.endswith("}") else " "
        return f"{prompt}{gap}{pair.references[0]}{self._delimiters.closing.strip()}{_BETWEEN_EXAMPLES}"

    def rewrite_in(self, reply: str, source: str) -> str:
        """An API's reply without the delimiters, which it may have given one or both of."""
        if not (opening := self._delimiters.opening):
            return reply
        text = reply.strip() if source.startswith(opening) else reply.strip().removeprefix(opening)
        return self._delimiters.inside(text, source) or text

    def load(self, model: str, trust_remote_code: bool = False) -> Policy:
        policy = Policy.load(model, self.template, "", trust_remote_code)
        policy.codec.delimit(self._delimiters)
        return policy
