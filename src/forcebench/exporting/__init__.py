"""A force graph for other runtimes: forward only, on plain inputs."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from forcebench._torch.isolation import never_rewound
from forcebench.core.batch import Batch
from forcebench.core.frames import Structures
from forcebench.errors import InputError, WrongDerivative
from forcebench.exporting.formats import Runner, format_of
from forcebench.exporting.graph import ForceGraph
from forcebench.exporting.inputs import PaddedInputs
from forcebench.preparing import prepare
from forcebench.verify.copies import Copies
from forcebench.verify.driver import verify
from forcebench.verify.precision import DefaultDtype
from forcebench.verify.probes import Trial


@dataclass(frozen=True, eq=False)
class Export:
    """A file that was written, and its relative `errors` against the model in float64."""

    path: Path
    errors: dict[str, float]
    _graph: ForceGraph
    _padding: PaddedInputs

    def inputs(self, structures: Structures) -> dict[str, Tensor]:
        """What the file takes for these structures, by name and in order."""
        dtype = self._graph.example["positions"].dtype
        inputs = self._padding(Batch.from_atoms(structures, self._padding.cutoff, dtype))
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
    """Write energy and forces as a `.onnx`, `.pt2` or `.py` file, if it passes the check.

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
    padding = PaddedInputs(model, neighbours)
    batch = Batch.from_atoms(structures, padding.cutoff, copies.dtype)
    if static and neighbours is None:
        padding.make_room_for(batch)
    with never_rewound(), TemporaryDirectory(dir=path.parent) as folder:
        graph = ForceGraph.fitting(model, padding(batch), stress, bool(padding.neighbours))
        form.write(graph, partial := Path(folder) / f"graph{form.SUFFIX}")
        run = form.load(partial)
        errors = _checked(run, graph, padding, copies, batch)
        if graph.static:  # the list may have filled all the room
            _checked(run, graph, padding, copies, _with_fewer_pairs(batch))
        elif not _takes_padding(run, graph, copies, batch):
            padding.fewest_pairs = 0
        partial.replace(path)
    return Export(path, errors, graph, padding)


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
    padding = PaddedInputs(graph.model)
    padding.fewest_pairs += len(graph.example["shifts"])
    if not graph.fits(padding(batch)):
        return False
    try:
        _checked(run, graph, padding, copies, batch)
    except WrongDerivative:
        return False
    return True


def _checked(
    run: Runner, graph: ForceGraph, padding: PaddedInputs, copies: Copies, batch: Batch
) -> dict[str, float]:
    """On positions that the export has not seen, and that no symmetry keeps at rest."""

    def exported(probe: Batch, trial: Trial) -> dict[str, Tensor]:
        return dict(zip(graph.outputs, run(padding(trial.of(probe))), strict=True))

    @torch.no_grad()
    def eager(probe: Batch, trial: Trial) -> dict[str, Tensor]:
        plain = prepare(copies.new(trial.dtype).eval(), "eager", stress=graph.stress)
        with DefaultDtype(trial.dtype):
            outputs = plain(trial.of(probe))
        return {name: outputs[name] for name in graph.outputs}

    verdict = verify("export", exported, eager, [batch], copies.dtype)
    if verdict.doubt:
        raise WrongDerivative(f"{verdict.doubt}, so nothing was written")
    if verdict.reason:
        raise WrongDerivative(
            f"the exported {verdict.reason}, so nothing was written. "
            "Does the model give weight to pairs beyond its cutoff?"
        )
    return verdict.errors
