"""Replacing the results of an earlier run, so that a mistaken or failed run costs none of them."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from vesselseg.io.files import partial_path, set_aside, write_json
from vesselseg.io.mask_records import Source
from vesselseg.io.tables import as_text


@contextmanager
def replacing_files(folder: Path, names: Collection[str], *, source: Path) -> Iterator[Path]:
    """Give a hidden folder to write a case's files to. If the block succeeds, they go into `folder`.

    `names` are the files that a run may write. Earlier ones are set aside if they were made from another
    `source`, or if this run writes no successor.
    """
    record, old = folder / ".made_from.json", None
    with suppress(FileNotFoundError, ValueError, TypeError):
        old = Source(**json.loads(record.read_bytes()))
    new = Source.of([source], known=old)
    if old and old.checksum != new.checksum:
        set_aside([folder / name for name in names], folder.parent, f"is not that of {source} as it is now")
    with partial_path(folder.parent) as staging:
        staging.mkdir()
        yield staging
        written = {path.name for path in staging.iterdir()}
        write_json(record, asdict(new))
        orphans = [folder / name for name in names if name not in written]
        set_aside(orphans, folder.parent, "belongs to an earlier run")
        for name in written:
            (staging / name).replace(folder / name)


def make_way_for_table(table: Path, cases: Collection[str], *, beside: Sequence[Path] = ()) -> bool:
    """Whether to write a table of these `cases`, which is not so if there are none and it has a predecessor.

    A predecessor that lists other cases too is set aside, with the files `beside` it.
    """
    import pandas as pd

    if table.exists() and cases:
        try:
            listed = pd.read_csv(table, usecols=["case"], dtype=str, keep_default_na=False)["case"]
            is_covered = listed.isin([as_text(case) for case in cases]).all()
        except ValueError:
            is_covered = False
        if not is_covered:
            set_aside([table, *beside], table.parent, "holds results that this run does not")
    return bool(cases) or not table.exists()
