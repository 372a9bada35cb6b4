"""The sections that define a style from examples or in degrees. See styles.md."""

from pydantic import PositiveInt

from morl.data import DataSpec
from morl.settings.sections import Section


class Writer(Section):
    """A model that writes training data: a policy, an instruction model, or one behind an OpenAI-compatible API."""

    model: str
    """A folder, a hub name, or the model's name at `url`."""
    url: str | None = None
    """The API's base address."""
    key_env: str | None = None
    """The environment variable that holds the API key. Unset, only OpenAI's own API gets one: `OPENAI_API_KEY`."""
    template: str | None = None
    """The prompt. By default the one saved with a trained policy, else MORL's own for the task."""


class Lists(Writer):
    """Write four versions of each text, from plain to strong, for a ranker to learn from."""

    dimension: str
    """What grows, as an adjective: `emotional`, `vivid`."""
    hint: str = ""
    """A sentence on what that means."""


class Styles(Section):
    """Pairs from unpaired texts in several styles. They land in `output_dir/styles`."""

    data: DataSpec
    """Rows with `text`, and the style as `label`."""
    words: tuple[PositiveInt, PositiveInt] = (10, 512)
    """The least and most that a text may have."""
    keep: PositiveInt = 150
    """Texts of each style that become pairs: those of highest perplexity."""
    language_model: str = "openai-community/gpt2"
    """Gives that perplexity."""
    neutralise: Writer | None = None
    """Writes each pair's source. Without it, rows need a `neutral` column."""
    held_out: list[str] = []
    """Styles whose pairs go to `test.jsonl`, and none to `train.jsonl`."""
