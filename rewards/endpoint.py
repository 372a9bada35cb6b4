"""A chat model behind an OpenAI-compatible API."""

import hashlib
import json
import logging
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rewards.errors import RewardError, describe
from rewards.progress import progress

log = logging.getLogger(__name__)

ATTEMPTS = 3
REASONING_TOKENS = 8192  # Added to `max_tokens` when reasoning has used that up.

_OPENAI = ("https", "api.openai.com", 443)
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent"}
_TOO_LONG = re.compile("too large|context length")


@dataclass
class Endpoint:
    """Sends prompts concurrently, retries what the API says may be retried, and keeps replies.

    Attributes:
        url: The API's base, such as `http://127.0.0.1:8000/v1`.
        key_env: The environment variable that holds the key. By default OpenAI's own API gets
            `OPENAI_API_KEY`, and any other server gets no key.
        cache: A folder that keeps replies between runs. Without one they last as long as this object.
        whole_only: A reply that reaches `max_tokens` counts as empty.
    """

    url: str
    model: str
    key_env: str | None = None
    max_tokens: int = 512
    cache: str | Path | None = None
    concurrency: int = 8
    whole_only: bool = False
    _replies: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _refused: set[str] = field(default_factory=set, init=False, repr=False)

    def __post_init__(self) -> None:
        # Neither message repeats the value, which may be a secret put in the wrong place.
        parts = urlsplit(self.url or "")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise RewardError("url must be an API's base, such as http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise RewardError("url must hold no key or query; put the key in the key_env variable")
        if self.key_env is not None and not self.key_env.isidentifier():
            raise RewardError("key_env must be the name of an environment variable, not the key")

    @property
    def signature(self) -> str:
        """Everything that decides a reply, apart from the prompt."""
        settings = f"temperature:0.0|max_tokens:{self.max_tokens}"
        return f"url:{self.url}|model:{self.model}|{settings}"

    def complete(self, prompts: Sequence[str], usable: Callable[[str], bool] = lambda reply: True) -> list[str]:
        """One reply for each prompt, without any reasoning. An empty or not `usable` one is returned but not kept."""
        replies = {prompt: self._recall(prompt) for prompt in prompts}
        missing = [prompt for prompt, reply in replies.items() if not reply]
        if missing:
            with self._client() as client, ThreadPoolExecutor(self.concurrency) as pool:

                def ask(prompt: str) -> str:
                    reply = self._ask(client, prompt)
                    if reply and usable(reply):  # Kept at once, so that a later failure loses nothing.
                        self._keep(prompt, reply)
                    return reply

                replies |= zip(missing, progress(self.model, pool.map(ask, missing), total=len(missing)), strict=True)
        if empty := sum(not replies[prompt] for prompt in prompts):
            log.warning(
                f"{empty:,} of {len(prompts):,} replies from {self.model} were empty or cut off, and are rejected."
            )
        return [replies[prompt] or "" for prompt in prompts]

    def _client(self) -> Any:
        import openai

        return openai.OpenAI(
            base_url=self.url,
            api_key="none",  # The client insists on one. `_authorize` sets the real one.
            max_retries=5,  # For lost connections and statuses 408, 409, 429 and 5xx, with backoff.
            timeout=120,
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [self._authorize]}),
        )

    def _authorize(self, request: Any) -> None:
        """Runs for every request and redirect. The SDK adds headers from the environment that are meant for OpenAI."""
        origin = _origin(str(request.url))
        if origin != _OPENAI:
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
        key = self._key() if origin == _origin(self.url) else ""
        request.headers["Authorization"] = f"Bearer {key or 'none'}"

    def _ask(self, client: Any, prompt: str) -> str:
        """The answer, or nothing if the model gives none in `ATTEMPTS` tries."""
        limit = self.max_tokens
        for _ in range(ATTEMPTS):
            try:
                response = self._request(client, prompt, limit)
            except RewardError as error:
                if limit > self.max_tokens and _TOO_LONG.search(str(error)):  # The server has no room to think in.
                    break
                raise
            choice = response.choices[0]
            content = getattr(choice.message, "content", None)
            answer = content if isinstance(content, str) else ""
            if "think>" not in prompt:  # Else the tag is part of the text to rewrite.
                answer = without_reasoning(answer)
            is_cut = choice.finish_reason == "length"
            counts = getattr(response.usage, "completion_tokens_details", None)
            has_reasoned = answer != content or not answer or getattr(counts, "reasoning_tokens", None)
            if is_cut and has_reasoned and limit == self.max_tokens:
                limit += REASONING_TOKENS
            elif is_cut or isinstance(content, str):
                return "" if is_cut and self.whole_only else self._without_key(answer)
        return ""

    def _request(self, client: Any, prompt: str, limit: int) -> Any:
        # Reasoning models refuse two usual settings, and only their error says so.
        refused = set(self._refused)
        settings: dict[str, Any] = {"max_completion_tokens" if "max_tokens" in refused else "max_tokens": limit}
        settings |= {} if "temperature" in refused else {"temperature": 0.0}
        try:
            response = client.chat.completions.create(
                model=self.model, messages=[{"role": "user", "content": prompt}], **settings
            )
        except Exception as error:
            status, message = getattr(error, "status_code", None), self._without_key(str(error))
            named = {name for name in ("max_tokens", "temperature") if name in message} - refused
            if status in (400, 422) and named and not _TOO_LONG.search(message):
                self._refused |= named
                return self._request(client, prompt, limit)
            # Some servers echo the key, so the original is neither quoted as it is nor chained.
            reason = describe(RuntimeError(message)).partition(": ")[2]
            if status in (401, 403):
                variable = self._key_variable()
                reason += f" (the key is read from ${variable})" if variable else " (set key_env to send a key)"
            raise RewardError(f"{self.model} at {self.url} failed: {reason}") from None
        if not getattr(response, "choices", None):
            raise RewardError(f"{self.model} at {self.url} sent a response with no text")
        return response

    def _key_variable(self) -> str | None:
        return self.key_env or ("OPENAI_API_KEY" if _origin(self.url) == _OPENAI else None)

    def _key(self) -> str:
        return os.environ.get(self._key_variable() or "", "").strip()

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


def without_reasoning(reply: str) -> str:
    """What follows a model's `<think>` block. Some chat templates open the block themselves, so only its end shows."""
    answer = reply.rpartition("</think>")[2].partition("<think>")[0]
    return answer if answer == reply else answer.strip()


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
