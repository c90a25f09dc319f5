"""`python -m plait`, and the `plait` script of a wheel: both hand over to the native command."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "plait", ["plait", *sys.argv[1:]])


if __name__ == "__main__":
    main()
