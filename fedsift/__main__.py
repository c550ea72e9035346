import sys
from pathlib import Path

# `python -m` searches the current folder first, where a user's strategies.py would hide ours.
if sys.path[0] == str(Path.cwd()) != str(Path(__file__).parent.parent):
    sys.path.append(sys.path.pop(0))

from fedsift.cli import main

main()
