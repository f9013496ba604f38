"""Marks for the string fields of stored models. Redaction finds personal data by these marks, not by field names."""

from enum import Enum, auto
from typing import Annotated


class DataClass(Enum):
    FREE_TEXT = auto()
    USER_ID = auto()
    USER_NAME = auto()
    IDENTIFIER = auto()


FreeText = Annotated[str, DataClass.FREE_TEXT]  # Written by a user, a model or a tool, so it may quote anyone.
UserId = Annotated[str, DataClass.USER_ID]
UserName = Annotated[str, DataClass.USER_NAME]
Identifier = Annotated[str, DataClass.IDENTIFIER]  # Holds no personal data: an agent name, a ts, an error code.
