import os
import sys

# `python -m` puts the working folder first on the path, where a user's own rewards.py would shadow our package.
if sys.path[0] == os.getcwd():
    del sys.path[0]

from morl.cli.main import main

main()
