"""nnU-Net's dataset.json, in the forms that people write."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from vesselseg.io.classes import checked_names


class ListedCase(BaseModel):
    """Paths are absolute or relative to the dataset's folder, and may hold $VARIABLES."""

    model_config = ConfigDict(extra="forbid")

    images: list[str] = Field(min_length=1)
    label: str | None = None


class DatasetJson(BaseModel):
    """The keys that matter. `numTraining` and `file_ending` do not: the files speak for themselves."""

    channel_names: list[str] = Field(min_length=1)
    labels: dict[str, int]
    dataset: dict[str, ListedCase] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_old_key(cls, content: Any) -> Any:
        is_old = isinstance(content, dict) and "modality" in content
        return {"channel_names": content["modality"]} | content if is_old else content

    @field_validator("channel_names", mode="before")
    @classmethod
    def _in_channel_order(cls, names: Any) -> Any:
        if not isinstance(names, dict):
            return [names] if isinstance(names, str) else names
        by_number = {int(key): name for key, name in names.items() if _is_number(key)}
        if sorted(by_number) != list(range(len(names))):
            raise ValueError(f'The keys must count from "0", as in {{"0": "CT"}}, but are {list(names)}')
        return [by_number[number] for number in sorted(by_number)]

    @field_validator("labels", mode="before")
    @classmethod
    def _as_number_by_name(cls, labels: Any) -> Any:
        if not isinstance(labels, dict):
            return labels
        if regions := [name for name, value in labels.items() if isinstance(value, list) and len(value) > 1]:
            raise ValueError(
                f"Region labels are not supported ({', '.join(regions)}). Give each class one number"
            )
        if all(_is_number(key) and isinstance(name, str) for key, name in labels.items()):
            if len(set(labels.values())) < len(labels):
                raise ValueError("Two numbers have the same name. Give each class its own")
            return {name: key for key, name in labels.items()}
        return {
            name: value[0] if value and isinstance(value, list) else value for name, value in labels.items()
        }

    @field_validator("labels")
    @classmethod
    def _usable(cls, labels: dict[str, int]) -> dict[str, int]:
        if 0 not in labels.values():  # the files' own number for the background is found when they are read
            labels = {name: value for name, value in labels.items() if name.strip().lower() != "background"}
        return checked_names(labels)


def _is_number(key: str) -> bool:
    return key.strip().isdecimal()
