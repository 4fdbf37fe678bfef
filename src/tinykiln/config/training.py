"""The user's own command that trains the model."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator

from tinykiln.config.base import ConfigPath, Section
from tinykiln.config.preprocess import OneOrMore
from tinykiln.config.targets import Command

TRAINED_FOLDER = "trained"


class TrainSpec(Section):
    """How the model is trained. A bare command stands for `{command: ...}`."""

    command: Command
    """Reads the folder {prepared}, as `tinykiln prepare` writes it, and saves the model as the file
    {model}. {seed} is the config's seed."""
    files: Annotated[tuple[ConfigPath, ...], OneOrMore] = ()
    """More files or folders that decide the model, such as modules that the script imports. The
    files that the command names count already."""
    folder: ConfigPath = Field(default=Path(), validate_default=True)
    """Where the command runs. By default, the config's folder."""
    timeout_seconds: PositiveFloat = 86_400
    """How long one training may take."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_command(cls, value: Any) -> Any:
        return {"command": value} if isinstance(value, str | list | tuple) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, what in (("{prepared}", "read its data"), ("{model}", "save the model")):
            if not any(name in word for word in self.command):
                raise ValueError(
                    f"the command must use {name}, which is where it is to {what}; in a YAML "
                    f'list, quote it as "{name}"'
                )
        return self
