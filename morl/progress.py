"""Progress bars. They are defined in `rewards`, whose metrics show them too."""

from rewards.progress import progress

__all__ = ["progress"]
