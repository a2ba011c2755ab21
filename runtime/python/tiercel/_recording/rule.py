"""How the recorder treats a call of one C function."""

import dataclasses
import enum
from typing import Any


class Use(enum.IntEnum):
    """What a function does with an argument. `recording/library.h` describes each."""

    KEPT = 0
    PLAIN = enum.auto()
    KEY = enum.auto()
    ITERABLE = enum.auto()
    KEYS = enum.auto()
    MAPPING = enum.auto()
    WHOLE = enum.auto()
    CHANGED = enum.auto()
    CALLBACK = enum.auto()
    TEST = enum.auto()
    CLASS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Rule:
    handler: str  # In `runtime/python/recording`.
    least_arguments: int = 0
    name: str = ""
    detail: Any = None
    writes: bool = False
    # In each, the last serves for the rest.
    uses: tuple[Use, ...] = (Use.PLAIN,)
    keyword_uses: tuple[tuple[str, Use], ...] = (("", Use.PLAIN),)

    def using(self, *positional: Use, others: Use = Use.PLAIN, **named: Use) -> "Rule":
        return dataclasses.replace(self, uses=positional, keyword_uses=(*named.items(), ("", others)))


# A function of its arguments' values alone.
PURE = Rule("uses")
KEEPS = PURE.using(Use.KEPT, others=Use.KEPT)
# It reads state and changes none, so a replay asks it again.
ASKS = Rule("ask")
