"""A model that a job is to start from. Naming it loads nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from morl.policy.codec import Codec
from morl.policy.policy import Policy
from morl.policy.pretrained import check_model
from morl.storage.fingerprints import fingerprint


@dataclass(frozen=True)
class PolicySource:
    model: str
    """A folder or a hub name."""
    template: str | None = None
    suffix: str | None = None
    trust_remote_code: bool = False

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.model, self.template, self.suffix, self.trust_remote_code)

    def check(self) -> Codec:
        """Refuse a model that cannot work as given, without loading its weights."""
        check_model(self.model, "policy", self.trust_remote_code)
        return self.codec

    def load(self, config: Mapping[str, float] | None = None) -> Policy:
        return Policy.load(self.model, self.template, self.suffix, self.trust_remote_code, config)

    def identity(self) -> dict[str, Any]:
        options = {"template": self.template, "suffix": self.suffix, "trust_remote_code": self.trust_remote_code}
        return {"model": fingerprint(self.model), **options}
