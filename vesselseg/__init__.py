"""Self-configuring segmentation of blood vessels in 3D scans."""

import logging
from pathlib import Path

import lazy_loader

__version__ = "0.2.0"

# In a checkout, planners/, preprocessing/ and trainers/ lie beside this package.
_CHECKOUT = Path(__file__).parent.parent
if (_CHECKOUT / "setup.cfg").exists():
    __path__.append(str(_CHECKOUT))

logging.getLogger(__name__).addHandler(logging.NullHandler())

# The public names are listed in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
