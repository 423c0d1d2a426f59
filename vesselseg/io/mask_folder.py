"""An output folder that remembers what each mask was made from, so that a job carries on after a stop."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vesselseg import __version__, cluster
from vesselseg.batch import Outcome, run_cases
from vesselseg.io.cases import refuse_overwriting
from vesselseg.io.files import atomic_path, write_json
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.scans import Scan
from vesselseg.io.stamps import content_digest, digest, file_stamp

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskFolder:
    folder: Path
    extras: Mapping[str, str]  # subfolders with a further file per case, and that file's ending

    def mask(self, case: str) -> Path:
        return self.folder / f"{case}.nii.gz"

    def extra(self, kind: str, case: str) -> Path:
        return self.folder / kind / f"{case}{self.extras[kind]}"

    def fill(
        self,
        cases: Mapping[str, Sequence[Path]],
        make: Callable[[str], Scan],
        *,
        inputs: Sequence[Path],
        options: object,
        overwrite: bool,
        workers: int | None,
        parts: int = 1,
        part: int = 0,
    ) -> Outcome[Path]:
        """Write `make(case)` for each case of this `part`. Under torchrun, the processes share them.

        A mask is kept if its case's files, the further `inputs` and the `options` are what they were.
        """
        outputs = [path for case in cases for path in (self.mask(case), *self._extras_of(case))]
        refuse_overwriting(outputs, [*inputs, *(path for paths in cases.values() for path in paths)])
        mine = cluster.share(cases, parts=parts, part=part)
        self.folder.mkdir(parents=True, exist_ok=True)
        job = digest(__version__, file_stamp(inputs), options)

        def update(case: str) -> Path:
            key, mask = digest(job, cases[case][0].absolute(), file_stamp(cases[case])), self.mask(case)
            if not overwrite and mask.exists() and self._record(case).get("key") == key:
                logger.info("%s is up to date.", mask)
                return mask
            self._retire(case)
            made = make(case)
            with atomic_path(mask) as partial:  # the record is there before the mask takes its name
                write_nifti(partial, made.voxels, made.grid)
                write_json(self._record_path(case), {"key": key, "mask": content_digest(partial)})
            return mask

        # torchrun ends all processes when one fails, so none reports a bad case before the others are done.
        return cluster.gather_outcomes(run_cases(update, mine, title="Segmenting", workers=workers))

    def wrote(self, case: str, path: Path) -> bool:
        """Whether the file is, to the byte, the mask that was written here for the case."""
        return self._record(case).get("mask") == content_digest(path)

    def _retire(self, case: str) -> None:
        """Take an older mask away. One that someone else wrote, or edited, is moved aside."""
        mask = self.mask(case)
        if mask.exists() and not self.wrote(case, mask):
            version = f"{time.strftime('%Y-%m-%d')}_{content_digest(mask)[:8]}"
            kept = self.folder / "replaced" / version / mask.name
            kept.parent.mkdir(parents=True, exist_ok=True)
            mask.replace(kept)
            logger.warning("%s was edited or came from elsewhere, so it was moved to %s.", mask, kept)
        for path in (mask, *self._extras_of(case)):
            path.unlink(missing_ok=True)

    def _extras_of(self, case: str) -> list[Path]:
        return [self.extra(kind, case) for kind in self.extras]

    def _record_path(self, case: str) -> Path:
        return self.folder / ".made_from" / f"{case}.json"

    def _record(self, case: str) -> dict[str, str]:
        path = self._record_path(case)
        return json.loads(path.read_bytes()) if path.exists() else {}
