"""What a user must be told about a stage: when it ends, whenever it is reused, and in every comparison."""

import logging
from dataclasses import dataclass, field

log = logging.getLogger(__name__)


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What got worse, stopped early or was not checked."""
    examples: str = ""
    """Rows that show an alarm. They hold the user's text, so they go only to the terminal and the summary."""
    _shown: int = 0

    def warn(self, warning: str) -> None:
        """Add a warning, and show it now."""
        self.warnings.append(warning)
        self._show_warnings()

    def show(self) -> None:
        for note in self.notes:
            log.info(note)
        self._show_warnings()
        if self.examples:
            log.warning(self.examples)

    def _show_warnings(self) -> None:
        for warning in self.warnings[self._shown :]:
            log.warning(warning)
        self._shown = len(self.warnings)
