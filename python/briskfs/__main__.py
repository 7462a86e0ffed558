"""`python -m briskfs`."""

import sys

from briskfs._cli import main

if __name__ == "__main__":
    sys.exit(main())
