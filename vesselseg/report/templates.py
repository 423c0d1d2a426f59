"""Filling the report's and the editor's HTML templates, each with the viewer that they share."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def fill_template(package: str, name: str, scripts: Sequence[str], **values: Any) -> str:
    """A page from `name`.html, `name`.css and `scripts` in the package's assets/. Jinja escapes all values.

    The template gets `style`, `script`, and the `script_hash` for its content security policy.
    """
    loader = ChoiceLoader([PackageLoader(one, "assets") for one in (package, "vesselseg.report")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )

    def joined(*files: str) -> str:
        return "\n".join(loader.get_source(environment, file)[0] for file in files)

    script = joined("panes.js", "viewer.js", *scripts)
    return environment.get_template(f"{name}.html").render(
        style=joined("viewer.css", f"{name}.css"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )
