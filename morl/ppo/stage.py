from morl.ppo.identity import check, folder, settled
from morl.ppo.loop import run

__all__ = ["check", "folder", "run", "settled"]
