"""`python -m vesselseg`, which is also what `torchrun -m vesselseg` starts."""

import sys

from vesselseg.cli.main import program

sys.exit(program())
