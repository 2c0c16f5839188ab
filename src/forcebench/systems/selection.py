"""The frames that `system.frames` asks for, and messages that say where a failure stands."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from forcebench.errors import InputError
from forcebench.systems import readers
from forcebench.systems.readers.source import IndexedFrame, Source

Selection = int | str | Sequence[int] | None


@contextmanager
def naming(place: str, detail: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}{detail}") from None
    except Exception as error:  # ASE's readers fail with whatever their parsing runs into
        cause = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")[:200]
        is_outside = isinstance(error, PermissionError | ImportError | MemoryError)
        reason = "" if is_outside else ", so it is cut off, damaged or in another format"
        raise InputError(f"{place}: cannot read it{reason} ({cause}){detail}") from None


def selected(
    source: Source, format: str | None, frames: Selection, name: str
) -> Iterator[tuple[int, IndexedFrame]]:
    """Reads no further than the last frame that is asked for, unless it is counted from the end."""
    wanted = _indices(frames)

    def every() -> Iterator[tuple[int, IndexedFrame]]:
        with naming(name):
            yield from enumerate(readers.frames(source, format))

    def count() -> int:
        return sum(1 for _ in every())

    if isinstance(wanted, slice):
        if min(wanted.start or 0, wanted.stop or 0, wanted.step or 0) >= 0:
            chosen = islice(every(), wanted.start, wanted.stop, wanted.step)
            if first := next(chosen, None):
                yield first
                yield from chosen
            elif total := count():
                raise InputError(
                    f"{name}: system.frames={frames} selects none of its {total} frames"
                )
            return
        wanted = list(range(count())[wanted])
    length = count() if min(wanted, default=0) < 0 else 0
    wanted = [index + length if index < 0 else index for index in wanted]
    needed = set(wanted)
    kept = {n: indexed for n, indexed in islice(every(), max([0, *needed]) + 1) if n in needed}
    if not wanted or needed - kept.keys():
        raise InputError(f"{name}: system.frames={frames} is outside its {count()} frames")
    yield from ((index, kept[index]) for index in wanted)


def _indices(frames: Selection) -> slice | list[int]:
    if isinstance(frames, str) and re.fullmatch(r"(-?\d+)?:(-?\d+)?(:(-?0*[1-9]\d*)?)?", frames):
        return slice(*(int(part) if part else None for part in frames.split(":")))
    listed = frames if isinstance(frames, list | tuple) else [frames]
    if frames is not None and not all(type(index) is int for index in listed):
        raise InputError(
            f"system.frames must be an index, a list such as [0,5] or a slice such as 10:50:2, "
            f"not {frames}"
        )
    return slice(None) if frames is None else [int(str(index)) for index in listed]
