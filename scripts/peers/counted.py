"""`counted.py FILE STEPS ARGUMENTS` runs `morl ARGUMENTS`, and writes the arithmetic of its first STEPS to FILE."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from morl.cli.main import main
from morl.train.run import Run

file, steps, uncounted = Path(sys.argv.pop(1)), int(sys.argv.pop(1)), Run.steps


class Products(TorchDispatchMode):
    """Counts the operations of linear layers. Attention's are left out, since masks waste some."""

    total = 0

    def __torch_dispatch__(self, operation: Any, _: Any, arguments: tuple[Any, ...], options: Any = None) -> Any:
        result, name = operation(*arguments, **(options or {})), operation.overloadpacket.__name__
        if name in ("mm", "addmm", "linear", "_linear_pointwise"):
            self.total += 2 * math.prod(result.shape) * arguments[name == "addmm"].shape[-1]
        return result


def counting(run: Run, **options: Any) -> Iterator[int]:
    products = Products()
    for step in uncounted(run, **options):
        with products if step <= steps else torch.enable_grad():
            yield step
    file.write_text(str(products.total))


Run.steps = counting
main()
