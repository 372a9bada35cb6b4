"""A chat model behind an OpenAI-compatible API."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rewards.errors import RewardError, describe


@dataclass
class Endpoint:
    """Sends prompts concurrently, retries what the API says may be retried, and keeps replies.

    Attributes:
        url: The API's base, such as `http://127.0.0.1:8000/v1`.
        key_env: The environment variable that holds the key. A local server needs none.
        cache: A folder that keeps replies between runs. Without one they last as long as this object.
        whole_only: A reply that reaches `max_tokens` counts as empty.
    """

    url: str
    model: str
    key_env: str = "OPENAI_API_KEY"
    max_tokens: int = 512
    cache: str | Path | None = None
    concurrency: int = 8
    whole_only: bool = False
    _replies: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        # Neither message repeats the value, which may be a secret put in the wrong place.
        parts = urlsplit(self.url or "")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise RewardError("url must be an API's base, such as http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise RewardError("url must hold no key or query; put the key in the key_env variable")
        if not self.key_env.isidentifier():
            raise RewardError("key_env must be the name of an environment variable, not the key")

    @property
    def signature(self) -> str:
        """Everything that decides a reply, apart from the prompt."""
        settings = f"temperature:0.0|max_tokens:{self.max_tokens}"
        return f"url:{self.url}|model:{self.model}|{settings}"

    def complete(self, prompts: Sequence[str], usable: Callable[[str], bool] = lambda reply: True) -> list[str]:
        """One reply for each prompt. A reply that is not `usable` is returned but not kept."""
        replies = {prompt: self._recall(prompt) for prompt in prompts}
        missing = [prompt for prompt, reply in replies.items() if reply is None]
        if missing:
            with self._client() as client, ThreadPoolExecutor(self.concurrency) as pool:

                def ask(prompt: str) -> str:
                    reply = self._ask(client, prompt)
                    if usable(reply):  # Kept at once, so that a later failure loses nothing.
                        self._keep(prompt, reply)
                    return reply

                replies |= zip(missing, pool.map(ask, missing), strict=True)
        return [replies[prompt] or "" for prompt in prompts]

    def _client(self) -> Any:
        import openai

        return openai.OpenAI(
            base_url=self.url,
            api_key=self._key() or "none",  # The client insists on one.
            max_retries=5,  # For lost connections and statuses 408, 409, 429 and 5xx, with backoff.
            timeout=120,
        )

    def _ask(self, client: Any, prompt: str) -> str:
        try:
            response = client.chat.completions.create(
                model=self.model,
                messages=[{"role": "user", "content": prompt}],
                temperature=0.0,
                max_tokens=self.max_tokens,
            )
        except Exception as error:
            # Some servers echo the key, so the original is neither quoted as it is nor chained.
            reason = describe(RuntimeError(self._without_key(str(error)))).partition(": ")[2]
            if getattr(error, "status_code", None) in (401, 403):
                reason += f" (the key is read from ${self.key_env})"
            raise RewardError(f"{self.model} at {self.url} failed: {reason}") from None
        choices = getattr(response, "choices", None)
        content = getattr(choices[0].message, "content", None) if choices else None
        if not isinstance(content, str):
            raise RewardError(f"{self.model} at {self.url} sent a response with no text")
        return (
            "" if self.whole_only and choices and choices[0].finish_reason == "length" else self._without_key(content)
        )

    def _key(self) -> str:
        return os.environ.get(self.key_env, "").strip()

    def _without_key(self, text: str) -> str:
        # Local servers are given placeholders like "x" or "EMPTY", which are also ordinary text.
        return text.replace(self._key(), "[key]") if len(self._key()) >= 8 else text

    def _file(self, prompt: str) -> Path:
        digest = hashlib.sha256(json.dumps([self.signature, prompt]).encode()).hexdigest()
        return Path(self.cache or "").expanduser() / f"{digest}.json"

    def _recall(self, prompt: str) -> str | None:
        if self.cache is None:
            return self._replies.get(prompt)
        try:
            return json.loads(self._file(prompt).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None

    def _keep(self, prompt: str, reply: str) -> None:
        if self.cache is None:
            self._replies[prompt] = reply
            return
        file = self._file(prompt)
        file.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, since several training processes may share the folder.
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:
            json.dump(reply, draft)
        Path(draft.name).replace(file)
