"""An output folder of masks. A job carries on in it after a stop, and never loses a finished mask."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vesselseg import __version__, cluster
from vesselseg.batch import Outcome, run_cases
from vesselseg.errors import InputError
from vesselseg.io.cases import files_in, naming_unless_named, refuse_overwriting
from vesselseg.io.files import atomic_path, printable, set_aside
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.labels import read_labels
from vesselseg.io.mask_records import CASE_TABLE, MaskRecord, Source, Summary, update_case_table
from vesselseg.io.scans import Scan
from vesselseg.io.stamps import content_digest, digest, file_stamp

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseResult:
    """What was made of one case.

    Attributes
    ----------
    mask : Scan
        Class numbers on the scan's grid.
    extras : mapping of str to callable
        By kind of further file, a function that writes it to the path that it is given.
    figures : mapping of str to anything that JSON holds
        Kept in the case's record.
    warnings : sequence of str
        Sentences without the case's name. They are kept, and repeated while the mask is up to date.
    """

    mask: Scan
    extras: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
    figures: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class MaskFolder:
    folder: Path
    extras: Mapping[str, str]  # subfolders with a further file per case, and that file's ending

    def mask(self, case: str) -> Path:
        return self.folder / f"{case}.nii.gz"

    def extra(self, kind: str, case: str) -> Path:
        return self.folder / kind / f"{case}{self.extras[kind]}"

    def record(self, case: str) -> MaskRecord:
        """How the case's mask was made, with its `figures`, `warnings` and `summary`. Blank if unknown."""
        return MaskRecord.read(self._record_path(case))

    def wrote(self, case: str, path: Path) -> bool:
        """Whether the file is, to the byte, the mask that was written here for the case."""
        return self.record(case).mask == content_digest(path)

    def fill(
        self,
        cases: Mapping[str, Sequence[Path]],
        make: Callable[[str], CaseResult],
        *,
        inputs: Sequence[Path],
        options: object,
        overwrite: bool,
        workers: int | None,
        case_inputs: Mapping[str, Sequence[Path]] | None = None,
        parts: int = 1,
        part: int = 0,
    ) -> Outcome[Path]:
        """Write `make(case)` for each case of this `part`. Under torchrun, the processes share them.

        A mask is up to date while its scan, the `inputs`, its own `case_inputs` and the `options` are the
        same. Otherwise it stays until the new mask and all of its extras are written.
        """
        own = case_inputs or {}
        outputs = [path for case in cases for path in self._files_of(case)]
        refuse_overwriting(outputs, [*inputs, *files_in(cases), *files_in(own)])
        mine = cluster.share(cases, parts=parts, part=part)
        self.folder.mkdir(parents=True, exist_ok=True)
        job = digest(__version__, file_stamp(inputs), options)

        def update(case: str) -> Path:
            key, old = digest(job, file_stamp(own.get(case, ()))), self.record(case)
            source = Source.of(cases[case], known=old.source)
            same_scan = old.source is not None and old.source.checksum == source.checksum
            if old.source and source.paths and not same_scan and self.mask(case).exists():
                self._settle_other_scan(case, old.source, source, overwrite)
            if same_scan and old.key == key and not overwrite and (summary := self._intact(case, old)):
                _announce(case, summary, old.warnings, "up to date")
            else:
                with naming_unless_named(cases[case][0]):
                    made = make(case)
                new = self._replace(case, made, key, source, same_scan)
                _announce(case, new, made.warnings, "written")
            return self.mask(case)

        outcome = run_cases(update, mine, title="Segmenting", workers=workers)
        try:
            update_case_table(self.folder / CASE_TABLE, self._rows)
        except OSError as error:
            logger.warning("%s could not be written: %s.", self.folder / CASE_TABLE, error.strerror)
        # torchrun ends all processes when one fails, so none reports a bad case before the others are done.
        return cluster.gather_outcomes(outcome)

    def _settle_other_scan(self, case: str, old: Source, new: Source, overwrite: bool) -> None:
        """The case's mask was made from other voxels than those that are given now."""
        if not set(old.paths) & set(new.paths):
            if old.is_unchanged() and not overwrite:
                raise InputError(
                    printable(
                        f"{self.mask(case)} is the mask of {old}, and {new} is another scan of the same name."
                        " Choose another output folder, or use --overwrite to move that mask to replaced/."
                    )
                )
        elif not old.is_unchanged():
            set_aside(self._files_of(case), self.folder, "no longer matches its scan")

    def _intact(self, case: str, record: MaskRecord) -> Summary | None:
        """The summary of the case's mask, unless the mask or an extra is missing or damaged."""
        for kind, size in record.extras.items():
            if not (kind in self.extras and (path := self.extra(kind, case)).exists()):
                return None
            if path.stat().st_size != size:
                return None
        return self._summary(case, record)

    def _summary(self, case: str, record: MaskRecord) -> Summary | None:
        with suppress(InputError, OSError):
            if record.summary and record.mask == content_digest(self.mask(case)):
                return record.summary
            return Summary.of(read_labels(self.mask(case)))  # it was edited
        return None

    def _replace(self, case: str, made: CaseResult, key: str, source: Source, same_scan: bool) -> Summary:
        mask, summary = self.mask(case), Summary.of(made.mask)
        with ExitStack() as staged:  # all files are written first, and take their names in reverse order
            new_record = staged.enter_context(atomic_path(self._record_path(case)))
            new_mask = staged.enter_context(atomic_path(mask))
            write_nifti(new_mask, made.mask.voxels, made.mask.grid)
            sizes = {}
            for kind, write in made.extras.items():
                write(partial := staged.enter_context(atomic_path(self.extra(kind, case))))
                sizes[kind] = partial.stat().st_size
            record = MaskRecord(
                key=key,
                mask=content_digest(new_mask),
                source=source,
                extras=sizes,
                summary=summary,
                figures=dict(made.figures),
                warnings=list(made.warnings),
            )
            record.write(new_record)
            is_ours = self.wrote(case, mask)
            # After a crash between two renames, the files must not pass for up to date.
            replace(record, key="").write(self._record_path(case))
            if content_digest(mask) != record.mask and not (is_ours and same_scan):
                why = "may be of another scan" if is_ours else "was edited, is damaged or came from elsewhere"
                set_aside(self._files_of(case), self.folder, why)
            orphans = [self.extra(kind, case) for kind in self.extras if kind not in made.extras]
            set_aside(orphans, self.folder, "belongs to an earlier run")
        return summary

    def _rows(self) -> Iterable[tuple[str, Summary, list[str]]]:
        """Of each mask in the folder that has a record, whichever job made it."""
        for case in sorted(path.name.removesuffix(".nii.gz") for path in self.folder.glob("[!.]*.nii.gz")):
            if (record := self.record(case)).summary and (summary := self._summary(case, record)):
                yield case, summary, record.warnings

    def _files_of(self, case: str) -> list[Path]:
        return [self.mask(case), *(self.extra(kind, case) for kind in self.extras)]

    def _record_path(self, case: str) -> Path:
        return self.folder / ".made_from" / f"{case}.json"


def _announce(case: str, summary: Summary, warnings: Sequence[str], state: str) -> None:
    logger.info("%s: %s (%s)", printable(case), summary, state)
    for warning in warnings:
        logger.warning("%s: %s", printable(case), warning)
