"""A force graph for other runtimes: forward only, on plain inputs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from forcebench.audit.copies import Copies
from forcebench.batch import Batch
from forcebench.errors import InputError, WrongDerivative
from forcebench.frames import AtomsLike
from forcebench.gate import tolerances
from forcebench.gate.comparison import relative_errors
from forcebench.gate.reference import default_dtype
from forcebench.portable.feed import Feed
from forcebench.portable.formats import Runner, format_of
from forcebench.portable.graph import ForceGraph
from forcebench.prepared import prepare

Structures = AtomsLike | Sequence[AtomsLike]
_RATTLE = 0.03  # Å


@dataclass(frozen=True, eq=False)
class Export:
    """A file that was written, and its relative `errors` against the model in float64."""

    path: Path
    errors: dict[str, float]
    _graph: ForceGraph
    _feed: Feed

    def inputs(self, structures: Structures) -> dict[str, Tensor]:
        """What the file takes for these structures, by name and in order."""
        dtype = self._graph.example["positions"].dtype
        inputs = self._feed(Batch.from_atoms(structures, self._feed.cutoff, dtype))
        self._graph.require_fit(inputs)
        return inputs

    def __str__(self) -> str:
        lines = [f"Wrote {self.path}", "inputs"]
        for name, shape in self._graph.shapes.items():
            dtype = str(self._graph.example[name].dtype).removeprefix("torch.")
            lines.append(f"  {name:<10} {dtype:<8} ({', '.join(map(str, shape))})")
        lines.append("outputs, with their error against the model in float64")
        return "\n".join(
            lines + [f"  {name:<10} {error:.1e}" for name, error in self.errors.items()]
        )


def export(
    model: nn.Module,
    structures: Structures,
    path: str | os.PathLike[str],
    *,
    stress: bool = False,
    static: bool = False,
    neighbours: int | None = None,
) -> Export:
    """Write energy and forces as a `.onnx`, `.pt2` or `.py` file, if it proves right.

    A `static` graph has the sizes of `structures`, with room for `neighbours` per atom (default:
    a little more than they have). Giving `neighbours` makes a graph static.
    """
    path, copies = Path(path).expanduser(), Copies(model)
    form = format_of(path)
    form.require()
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"cannot write {path}: name a file in a folder that exists")
    if (
        path.suffix.lower() == ".py"
        and path.exists()
        and b"forcebench export" not in path.read_bytes()[:40]
    ):
        raise InputError(f"{path} exists and is no exported graph: choose another name")
    model = copies.new(copies.dtype).eval()
    feed = Feed(model, neighbours)
    batch = Batch.from_atoms(structures, feed.cutoff, copies.dtype)
    if static and neighbours is None:
        feed.make_room_for(batch)
    with default_dtype(copies.dtype), TemporaryDirectory(dir=path.parent) as folder:
        graph = ForceGraph.fitting(model, feed(batch), stress, bool(feed.neighbours))
        form.write(graph, partial := Path(folder) / f"graph{form.SUFFIX}")
        run = form.load(partial)
        errors = _proved(run, graph, feed, copies, batch)
        if graph.static:  # the list may have filled all the room
            _proved(run, graph, feed, copies, _with_fewer_pairs(batch))
        elif not _takes_padding(run, graph, copies, batch):
            feed.fewest_pairs = 0
        partial.replace(path)
    return Export(path, errors, graph, feed)


def _with_fewer_pairs(batch: Batch) -> Batch:
    ends = batch.edges.sort(0).values
    kept = (ends != ends[:, :1]).any(0)
    return (
        replace(batch, edges=batch.edges[:, kept], shifts=batch.shifts[kept])
        if kept.any()
        else batch
    )


def _takes_padding(run: Runner, graph: ForceGraph, copies: Copies, batch: Batch) -> bool:
    """A dynamic graph needs it only for structures with fewer than two pairs."""
    feed = Feed(graph.model)
    feed.fewest_pairs += len(graph.example["shifts"])
    if not graph.fits(feed(batch)):
        return False
    try:
        _proved(run, graph, feed, copies, batch)
    except WrongDerivative:
        return False
    return True


def _proved(
    run: Runner, graph: ForceGraph, feed: Feed, copies: Copies, batch: Batch
) -> dict[str, float]:
    """On positions that the export has not seen, and that no symmetry keeps at rest."""
    noise = torch.randn(batch.positions.shape, generator=torch.Generator().manual_seed(0))
    batch = batch.moved(batch.positions + _RATTLE * noise)

    def eager(dtype: torch.dtype) -> dict[str, Tensor]:
        with default_dtype(dtype), torch.no_grad():
            outputs = prepare(copies.new(dtype).eval(), "eager", stress=graph.stress)(
                batch.to(dtype)
            )
        return {name: outputs[name] for name in graph.outputs}

    expected, found = eager(torch.float64), dict(zip(graph.outputs, run(feed(batch)), strict=True))
    errors, rounding = (
        relative_errors(x, expected, copies.dtype) for x in (found, eager(copies.dtype))
    )
    for name, error in errors.items():
        if not error <= (limit := tolerances.tolerance(name, copies.dtype, rounding[name], 1)):
            raise WrongDerivative(
                f"the exported {name}: relative error {error:.1e}, above the limit of {limit:.1e}, "
                "so nothing was written. Does the model give weight to pairs beyond its cutoff?"
            )
    return errors
