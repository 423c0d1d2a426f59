"""Self-configuring segmentation of blood vessels in 3D scans."""

import logging
import os
from pathlib import Path

import lazy_loader

__version__ = "0.2.0"

# In a checkout, planners/, preprocessing/ and trainers/ lie beside this package.
_CHECKOUT = Path(__file__).parent.parent
if (_CHECKOUT / "setup.cfg").exists():
    __path__.append(str(_CHECKOUT))

# torch's threads wait for each other by spinning, for milliseconds. On a busy machine that keeps the awaited
# thread off its core. OpenMP reads these as torch loads. The count was tuned on HessNet steps on two cores.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # Linux
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # macOS and Windows

logging.getLogger(__name__).addHandler(logging.NullHandler())

# The public names are listed in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
