"""The keys in an extended XYZ comment, which may stand among words of prose."""

import re
from typing import Any

import numpy as np

from forcebench.errors import InputError
from forcebench.systems.readers.xyz_units import units_in_prose, with_units_apart
from forcebench.systems.stated_units import StatedUnits

# A quote opens only a value, and closes only at the end of a word: Bob's run has neither.
_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'|\{[^{}]*\}|\[(?:[^][]|\[[^][]*\])*\]"""
_KEY = r'(?<![\w.:/-])([A-Za-z_][\w.:/()-]*(?:\[[\w./^]+\])?)"?\s*=(?:\s+(?![\w.-]+\s*=))?'
_PAIR = re.compile(rf"{_KEY}((?:{_QUOTED})(?=[\s,;]|$)|\S*)")
_TYPED_QUOTES = str.maketrans(dict.fromkeys("\u201c\u201d", '"'))
_BARE_PBC = re.compile(r"\b(pbc\s*=\s*)((?:[ ,]*(?:true|false|[tf01])\b){3})", re.I)
_OF_THE_FORMAT = ("lattice", "pbc", "properties")
_REMARKS = ("comment", "title", "note", "description")
_TRUTHS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def keys_in(comment: str) -> dict[str, Any]:
    """Numbers as arrays and the rest as text. The format's own keys are in lower case."""
    keys: dict[str, Any] = {}
    comment = _BARE_PBC.sub(r'\1"\2"', comment.translate(_TYPED_QUOTES))
    comment = with_units_apart(comment)
    for name, value in _PAIR.findall(comment):
        text = re.sub(r"""[][{}"',;]""", " ", value).strip()
        if name.lower() in _OF_THE_FORMAT:
            if keys.setdefault(name.lower(), text) != text:
                raise InputError(f"its comment gives {name} twice")
        elif name in keys and re.search("energy|unit", name.lower()):
            raise InputError(f"its comment gives {name} twice")
        else:
            keys[name] = _numbers_or(text)
    if "length" not in StatedUnits.of(keys).units:
        remarks = [str(value) for name, value in keys.items() if name.lower() in _REMARKS]
        keys = units_in_prose(" ".join([_PAIR.sub("", comment), *remarks])) | keys
    if "lattice" in keys:
        keys["lattice"] = _lattice(keys["lattice"])
    if "pbc" in keys:
        keys["pbc"] = _pbc(keys["pbc"])
    return keys


def _numbers_or(text: str) -> Any:
    try:
        return np.array(text.removeprefix("_JSON").split() or [""], dtype=np.float64).squeeze()
    except ValueError:
        return text


def _lattice(text: str) -> Any:
    numbers = _numbers_or(text)
    if isinstance(numbers, str) or numbers.size != 9:
        raise InputError(f"its Lattice must be nine numbers in quotes, not {text[:60]!r}")
    return numbers.reshape(3, 3)


def _pbc(text: str) -> list[bool]:
    words = re.findall(r"true|false|[^\s.]", text.lower())
    if len(words) not in (1, 3) or not set(words) <= _TRUTHS.keys():
        raise InputError(f'its pbc must be like "T T F", not {text[:60]!r}')
    return [_TRUTHS[word] for word in words] * (3 // len(words))
