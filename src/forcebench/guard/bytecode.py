"""What a function's code says about the values that it may read."""

import dis
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

_ALL_ATTRIBUTES = {"vars", "__dict__", "__getattribute__", "asdict", "astuple", "attrgetter"}
_BY_NAME = {"getattr", "hasattr"}
_IMPORT = dis.opmap["IMPORT_NAME"]
# The arguments of `getattr(a.b, "name", default)`, whose name is among the constants.
_SPELLED_OUT = re.compile(r"LOAD_\w+ (LOAD_ATTR )*LOAD_CONST (LOAD_\w+ )*(PRE)?CALL ")


@dataclass(frozen=True)
class Mentions:
    """`imports` are as written, so a relative one starts with dots."""

    names: frozenset[str]
    imports: tuple[str, ...]
    computes_names: bool


@lru_cache(maxsize=2**16)  # a walk through a large package meets thousands, in each round
def mentions(code: CodeType) -> Mentions:
    names: set[str] = set()
    imports, computes_names = [], False
    for part in _nested(code):
        names.update(part.co_names, _strings(part.co_consts))
        computes_names |= not _ALL_ATTRIBUTES.isdisjoint(part.co_names)
        if _BY_NAME.isdisjoint(part.co_names) and _IMPORT not in part.co_code[::2]:
            continue  # disassembling is slow
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                imports.append("." * steps[place - 2].argval + step.argval)
            elif step.opname == "LOAD_GLOBAL" and step.argval in _BY_NAME:
                following = "".join(f"{later.opname} " for later in steps[place + 1 : place + 12])
                computes_names |= not _SPELLED_OUT.match(following)
    return Mentions(frozenset(names), tuple(imports), computes_names)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _strings(constants: tuple[object, ...]) -> Iterator[str]:
    return (constant for constant in constants if isinstance(constant, str))
