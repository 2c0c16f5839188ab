"""The file of `forcebench prepare-lammps`, which LAMMPS opens with `torch.load`.

It holds no module, so it outlives our classes: it is one call of `pair_style`, on plain data.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.checkpoints.formats import check_file
from forcebench.checkpoints.loading import loaded, wrapped
from forcebench.checkpoints.mapping import to_model
from forcebench.core.declared import first_tensor
from forcebench.errors import InputError, Unavailable, Unsupported
from forcebench.frozen import freeze
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.integrations.lammps.pair_style import PairStyle

_PLAIN = "plain.npz"


def write_for_lammps(
    path: Path, out: Path, trust: bool, dtype: torch.dtype | None = None, head: str | None = None
) -> nn.Module:
    """Gives the model. `out` gets its arrays, or the whole checkpoint if its package runs it."""
    if out.resolve() == path.resolve():
        raise InputError(f"{out} is the checkpoint: give the file for LAMMPS another name")
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent}")
    try:
        model, plain = loaded(path, trust, dtype, head)
        freeze(model)  # which also builds the kernels, before many ranks want them
    except (Unavailable, Unsupported) as reason:
        raise InputError(f"{path.name} cannot be prepared for LAMMPS: {reason}") from None
    with TemporaryDirectory(dir=out.parent) as folder:
        if plain:
            path = Path(folder, _PLAIN)
            PlainCheckpoint(plain.family, plain.settings, plain.arrays).save(path)
        contents = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
        call = _Call(path.name, contents, first_tensor(model).dtype, head)
        torch.save(call, partial := Path(folder, "partial.pt"))
        partial.replace(out)
    return model


def pair_style(name: str, contents: Tensor, dtype: torch.dtype, head: str | None) -> PairStyle:
    """Files name this function, so it keeps its place and its arguments."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, Path(name).name)).write_bytes(contents.numpy().tobytes())
        if name == _PLAIN:
            return PairStyle(to_model(PlainCheckpoint.load(path), dtype=dtype))
        return PairStyle(wrapped(check_file(path)[0], path, True, dtype, head).model)


class _Call:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return pair_style, self._arguments
