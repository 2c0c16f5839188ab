"""`python -m forcebench.worker.repro JOB.json`: what a script needs to do a cell in plain torch."""

import inspect
import json
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.tracing import make_fx
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.derivatives import strained
from forcebench.core.settings import arguments_in, instantiate
from forcebench.exporting.formats.source import statements
from forcebench.factories import FILE_MODULE, locate
from forcebench.gate.probe import Probe
from forcebench.records import write_json
from forcebench.systems.workload import Workload
from forcebench.verify import tolerances
from forcebench.worker.cell import build_model


def main(job: dict[str, Any]) -> None:
    """Writes the result, and beside it `own.pt` and `traced.pt`: each kind of script's tensors."""
    config, folder = job["config"], Path(job["result"]).parent
    torch.set_default_dtype(dtype := getattr(torch, config["dtype"]))
    task, workload = instantiate(config["task"]), Workload.load(job["workload"])
    model = build_model(config, job["checkpoint"], workload.elements)
    task.configure(model)
    whole = Probe(workload, dtype, torch.device("cpu"), config["seed"])
    case = task.first_probe(whole.on(workload)).case(model)
    batch = case.batch.ready_for(model)
    inputs = {name: getattr(batch, name) for name in TENSOR_FIELDS}
    inputs |= {name: x for name, x in vars(case).items() if isinstance(x, Tensor)}
    _save(inputs, folder / "own.pt")
    found = {
        **{name: getattr(task, name) for name in ("stress", "trains", "second_order")},
        "loosest": tolerances.FLOAT64 if dtype == torch.float64 else tolerances.FLOAT32_CAP,
        "gradient_floor": tolerances.GRADIENT_SCALE_FLOOR[dtype],
        "slope_limit": tolerances.FINITE_DIFFERENCES,
        "steps": tolerances.FINITE_DIFFERENCE_STEPS,
        "own": _own_factory(config["model"], workload.elements),
    }
    try:
        found["traced"], held = _traced(model, batch, task.stress)
        _save(inputs | held, folder / "traced.pt")
    except Exception:
        traceback.print_exc()
    write_json(job["result"], found)


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    torch.save({name: x.detach().clone() for name, x in tensors.items()}, path)


def _own_factory(model: dict[str, Any], elements: list[int]) -> dict[str, Any] | None:
    """How to import and call what makes a user's own model."""
    arguments = arguments_in(model)
    if factory := arguments.pop("factory", None):
        place, name = locate(factory)
    elif model["_target_"].startswith("forcebench."):
        return None
    else:
        place, _, name = model["_target_"].rpartition(".")
    if isinstance(place, Path):
        module, root, place = sys.modules[FILE_MODULE], place.parent, place.stem
    else:
        file = Path(inspect.getfile(module := import_module(place)))
        root = file.parents[place.count(".") + (file.stem == "__init__")]
    if "elements" in inspect.signature(getattr(module, name)).parameters:
        arguments["elements"] = elements
    folder = None if root.name in ("site-packages", "dist-packages") else str(root)
    return {"folder": folder, "module": place, "name": name, "arguments": arguments}


def _traced(
    model: nn.Module, batch: Batch, stress: bool
) -> tuple[dict[str, list[str]], dict[str, Tensor]]:
    """The energy alone, so that the script's own autograd or compiler takes the derivatives."""

    def energy(positions: Tensor, *strain: Tensor) -> list[Tensor]:
        found = model(strained(batch, positions, strain[0] if strain else None))
        return [found if isinstance(found, Tensor) else found["energy"]]

    variables = {"positions": batch.positions.detach().requires_grad_()}
    variables |= {"strain": torch.zeros_like(batch.cell, requires_grad=True)} if stress else {}
    module = make_fx(energy)(*variables.values())
    module.graph.eliminate_dead_code()
    names = dict(zip(module.graph.find_nodes(op="placeholder"), variables, strict=True))
    known = {id(getattr(batch, name)): name for name in TENSOR_FIELDS}
    known |= {id(x): name for name, x in (*model.named_parameters(), *model.named_buffers())}
    held: dict[str, Tensor] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target)
        name = known.setdefault(id(tensor), f"constant{len(known)}")
        name = "_" + "".join(letter if letter.isalnum() else "_" for letter in name)
        while held.setdefault(name, tensor) is not tensor:
            name += "_"
        names[node] = f"self.{name}"
    # The same code then serves the reference in float64.
    lines = [
        line.replace(str(batch.positions.dtype), "positions.dtype")
        for line in statements(module.graph, names, "positions")
        if not line.startswith("del ")
    ]
    lines[-1] = f"return {names[module.graph.output_node().all_input_nodes[0]]}"
    weights = [name for name, x in held.items() if isinstance(x, nn.Parameter) and x.requires_grad]
    return {"lines": lines, "weights": weights}, held


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
