import pytest
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.datasets.splits import make_splits, split_faults


@pytest.mark.parametrize("count", [5, 7, 23])
def test_folds_are_those_of_nnunet(count):
    folds = pytest.importorskip("sklearn.model_selection").KFold(5, shuffle=True, random_state=12345)
    names = [f"{number:02d}" for number in range(count)]
    expected = [{"train": [names[i] for i in a], "val": [names[i] for i in b]} for a, b in folds.split(names)]
    assert make_splits(reversed(names)) == expected


@given(st.sets(st.text(), min_size=2, max_size=9))
def test_each_case_is_validated_once(names):
    splits = make_splits(names)
    assert len(splits) == min(5, len(names))
    assert sorted(name for fold in splits for name in fold["val"]) == sorted(names)
    assert split_faults(splits, names) == []


def test_one_case_has_no_validation():
    assert make_splits(["a"]) == [{"train": ["a"], "val": []}]


def test_a_fold_with_nothing_to_train_on():
    assert "Fold 0 has no training case" in split_faults([{"train": [], "val": ["a"]}], ["a"])[0]
