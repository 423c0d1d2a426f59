import pytest
from io_builders import refusal
from pydantic import BaseModel, ConfigDict, TypeAdapter

from vesselseg.io.json_files import read_json, validate


class Stage(BaseModel):
    model_config = ConfigDict(extra="forbid")
    patch_size: int = 8


class Plan(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str
    stages: dict[str, list[Stage]] | None = None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{\r\n"name": "artère"}', encoding=encoding)
    assert read_json(tmp_path / "a.json", Plan) == Plan(name="artère")
    assert read_json(tmp_path / "a.json", TypeAdapter(dict[str, str])) == {"name": "artère"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{\n "name": "a",\n stages}', "line 3, column 2"),
        (b'{"name": "\xe8"}', "Save it as UTF-8"),
        (b'{"name": "a", "name": "b"}', "'name' is given twice"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "should be a valid dictionary"),
    ],
    ids=range(5),
)
def test_broken_files(tmp_path, content, words):
    (tmp_path / "a.json").write_bytes(content)
    assert refusal(read_json, tmp_path / "a.json", Plan).startswith(f"{tmp_path / 'a.json'}: ")
    assert words in refusal(read_json, tmp_path / "a.json", Plan)


def test_each_wrong_field_is_named_by_its_path():
    data = {"nmae": "a", "stages": {"full": [{"patch_size": "big"}, {"patchsize": 4}]}}
    message = refusal(validate, Plan, data, "--set")
    assert message.startswith("--set:")
    assert "name: Field required." in message
    assert "nmae: Extra inputs are not permitted. Did you mean name?" in message
    assert "stages.full.0.patch_size: Input should be a valid integer" in message
    assert "stages.full.1.patchsize: Extra inputs are not permitted." in message
