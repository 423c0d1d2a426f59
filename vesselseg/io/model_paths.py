"""Which model files the MODEL of a command line stands for."""

from collections.abc import Sequence
from pathlib import Path

from vesselseg.errors import InputError
from vesselseg.io.files import PathLike

MODEL_FILE = "model.safetensors"
BUILT_IN_MODEL = Path(__file__).parents[1] / "pretrained" / MODEL_FILE


def find_model_files(
    model: PathLike, folds: Sequence[int | str] | None = None, *, name: str = MODEL_FILE
) -> list[Path]:
    """The files of a model file, a fold's folder or a run's folder.

    A run stands for the given `folds`, else for its finished numbered folds, else for `fold_all`.
    `name` is that of the file which a finished fold holds.
    """
    path = Path(model)
    if not path.exists():
        raise InputError(
            f"There is no model at {path}. Give a run's folder, a fold's folder or a model file."
        )
    single = path if path.is_file() else path / name
    if single.is_file():
        if folds and {f"fold_{fold}" for fold in folds} != {single.resolve().parent.name}:
            raise InputError(f"{path} is one model, not a run with folds. Leave out the folds.")
        return [single]

    finished = _finished_folds(path, name)
    if not finished:
        raise InputError(
            f"{path} holds no finished model: there is no {name} in it or in a fold_N folder of it. "
            "Give a run whose training has ended, or the path of a model file."
        )
    numbered = [fold for fold in finished if fold != "all"]
    chosen = list(dict.fromkeys(map(str, folds or numbered or finished)))
    if missing := [fold for fold in chosen if fold not in finished]:
        raise InputError(
            f"{path} has no finished fold {', '.join(missing)}. Finished folds: {', '.join(finished)}."
        )
    return [finished[fold] for fold in chosen]


def _finished_folds(run: Path, name: str) -> dict[str, Path]:
    """By fold: the numbers in rising order, then "all"."""
    files = {file.parent.name.removeprefix("fold_"): file for file in run.glob(f"fold_*/{name}")}
    folds = [*sorted(filter(str.isdecimal, files), key=int), "all"]
    return {fold: files[fold] for fold in folds if fold in files}
