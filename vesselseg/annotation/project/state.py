"""project.json: what has happened to each case. Paths in it are relative to the project."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from vesselseg.geometry.grid import Box
from vesselseg.io.classes import Labels

BUILT_IN = 0  # models go by the number of their round


def drafter_name(number: int) -> str:
    return "built-in" if number == BUILT_IN else f"round_{number}"


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Handout(_Entry):
    """A draft that was given to a person."""

    round: int
    origin: Literal["filter", "model"]
    drafted_by: int | None = None  # the model's number
    uncertainty: float | None = None
    seen: dict[str, str]  # by name, the digest of each editor file when it was written or last accepted


class Acceptance(_Entry):
    """A label that a person stands behind. The counts compare it with the draft, where it is not ignored."""

    origin: Literal["corrected", "reviewed", "imported"]
    source: str  # the name of the file that it came from
    digest: str  # of the file in labelsTr/, as it was written
    drawn: str  # that file's voxels
    region: str | None = None  # the part that was named as checked
    checked_share: float
    correction: float | None = None  # 1 − Dice
    added: int | None = None
    removed: int | None = None


class CaseRecord(_Entry):
    ending: str  # of the scan's file
    cluster: int = 0  # from 1, once the scans are clustered
    handout: Handout | None = None
    label: Acceptance | None = None
    finished_from: str | None = None  # the model and label behind its file in final/


class Training(_Entry):
    """How to train a round's model. With no budget, it gets the trainer's steps for a single case."""

    trainer: str = "UNetTrainer"
    steps: int | None = None
    minutes: float | None = None
    seed: int | None = None
    settings: Annotated[dict[str, Any], AfterValidator(lambda given: to_jsonable_python(given))] = {}
    from_scratch: bool = False
    init: str | None = None  # "none", "built-in" or a model's path


class Slab(_Entry):
    """The voxels of a scan from `start` to before `stop` along one axis."""

    axis: int
    start: int
    stop: int

    @property
    def box(self) -> Box:
        return (*[slice(None)] * self.axis, slice(self.start, self.stop))


class Round(_Entry):
    training: Training
    labels: dict[str, str]  # by case, the digest of each label that it learnt from
    fine_tuned: bool
    kept_out: dict[str, Slab] = {}  # by case, the part of its label that no model has learnt from
    corrections: dict[int, dict[str, float]] = {}  # by model and case, 1 − Dice within that part
    drafted_by: int | None = None  # the model that needed least. With no comparison, the round's own drafts.


class Setup(_Entry):
    """What is fixed when a project starts."""

    modality: str
    labels: Labels  # always with `ignore`
    own_masks: bool
    brain_mask: str | None


class State(_Entry):
    format_version: Literal[1] = 1
    setup: Setup
    clusters: int | None = None  # how many were asked for
    cluster: int | None = None  # the only one to hand out from
    dark: bool = False  # whether the built-in model looks for dark vessels
    rounds: list[Round] = []  # round 0 has no model, so round N is at N − 1
    cases: dict[str, CaseRecord] = {}
