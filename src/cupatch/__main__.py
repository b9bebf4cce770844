"""`python -m cupatch`."""

import sys

from cupatch.cli import main

sys.exit(main())
