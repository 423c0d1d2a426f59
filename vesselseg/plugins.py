"""Finding classes by name: built in, installed through an entry point, or `module:Class`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from vesselseg.errors import InputError, unknown_name


@dataclass(frozen=True)
class Registry:
    """Classes of one kind. Other packages add theirs to the entry point group `vesselseg.<kind>s`."""

    kind: str
    built_in: Mapping[str, str]  # name -> module:Class
    takes_import_paths: bool = True

    def available(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        installed = {
            point.name: f"{point.module}:{point.attr}"
            for point in entry_points(group=f"vesselseg.{self.kind}s")
        }
        return {**self.built_in, **installed, **self.built_in}

    def load(self, name: str) -> Any:
        if ":" in name and self.takes_import_paths:
            path = name
        elif not (path := self.built_in.get(name) or self.available().get(name, "")):
            raise unknown_name(self.kind, name, self.available())
        try:
            return resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"The {self.kind} {name} cannot be imported: {error}. Install it, or put it on PYTHONPATH."
            ) from error


PLANNERS = Registry("planner", {"VesselPlanner": "vesselseg.planners.planner:VesselPlanner"})
TRAINERS = Registry(
    "trainer",
    {
        "UNetTrainer": "vesselseg.trainers.unet:UNetTrainer",
        "HessNetTrainer": "vesselseg.trainers.hessnet:HessNetTrainer",
        "MeanTeacherTrainer": "vesselseg.trainers.mean_teacher:MeanTeacherTrainer",
        "DiCoTrainer": "vesselseg.trainers.dico:DiCoTrainer",
    },
)
