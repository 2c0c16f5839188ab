"""CIF. ASE alone would read the symbol SI as sulphur."""

import logging
import re
import warnings
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Any

from ase import Atoms
from ase.io.cif import parse_cif

from forcebench.errors import InputError
from forcebench.systems.readers.source import IndexedFrame, Source, is_element

_log = logging.getLogger(__name__)


def frames(source: Source) -> Iterator[IndexedFrame]:
    text = "".join(source.lines()).encode("latin-1", "replace")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        blocks = list(parse_cif(BytesIO(text)))
    # ASE drops a row with the wrong number of columns, and only warns.
    last_row = str(text.decode("latin-1").rstrip().rpartition("\n")[2].split())
    for message in (str(warning.message) for warning in warned):
        if last_row in message or "incomplete" in message:
            raise InputError(f"it is cut off in its last row ({message})")
        _log.warning("%s: %s", source.path, message)
    for block in blocks:
        if "_atom_site_type_symbol" in block or "_atom_site_label" in block:
            yield IndexedFrame(partial(_frame, source, block))


def _frame(source: Source, block: Any) -> Atoms:
    is_symbol = "_atom_site_type_symbol" in block
    key = "_atom_site_type_symbol" if is_symbol else "_atom_site_label"
    symbols = []
    for label in map(str, block[key]):
        letters = re.sub(r"[^A-Za-z].*", "", label)
        one, two = letters[:1].upper(), letters[:2].capitalize()
        if (
            not is_symbol
            and letters.isupper()
            and one != two
            and is_element(one)
            and is_element(two)
        ):
            raise InputError(f"the site {label} may be {one} or {two}: add _atom_site_type_symbol")
        if letters[1:2].islower() and not is_element(two):
            raise InputError(f"the site {label} names no element: add _atom_site_type_symbol")
        symbols.append(two if is_element(two) else one)
    block._tags[key] = symbols
    if any(
        isinstance(share, float) and share < 0.999
        for share in block.get("_atom_site_occupancy", ())
    ):
        _log.warning("%s: partly occupied sites are filled with their main element", source.path)
    return block.get_atoms()
