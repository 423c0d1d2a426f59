import pytest

from vesselseg.errors import InputError
from vesselseg.io.model_paths import find_model_files


def finish_folds(run, *folds):
    files = [run / f"fold_{fold}" / "model.safetensors" for fold in folds]
    for file in files:
        file.parent.mkdir()
        file.touch()
    return files


def test_a_run_is_its_finished_numbered_folds_else_fold_all(tmp_path):
    (whole,) = finish_folds(tmp_path, "all")
    (tmp_path / "fold_1").mkdir()
    assert find_model_files(tmp_path) == [whole]
    ten, two, _ = finish_folds(tmp_path, 10, 2, "2_old")
    assert find_model_files(str(tmp_path)) == [two, ten]
    assert find_model_files(tmp_path, ["all", 10, "10"]) == [whole, ten]


def test_a_fold_or_a_file_is_itself(tmp_path):
    (file,) = finish_folds(tmp_path, 0)
    assert find_model_files(file) == find_model_files(file.parent) == find_model_files(file, [0]) == [file]
    with pytest.raises(InputError, match="one model"):
        find_model_files(file.parent, [1])


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(InputError, match="no model at"):
        find_model_files(tmp_path / "typo")
    with pytest.raises(InputError, match="no finished model"):
        find_model_files(tmp_path)
    finish_folds(tmp_path, 0)
    with pytest.raises(InputError, match=r"no finished fold 3\. Finished folds: 0"):
        find_model_files(tmp_path, [0, 3])
