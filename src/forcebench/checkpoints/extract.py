"""Read a checkpoint into plain data and evaluate it, or write a copy with new weights."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor

from forcebench.checkpoints.mapping import weight_map
from forcebench.checkpoints.peer import is_installed
from forcebench.checkpoints.structures import generated
from forcebench.core.declared import most_neighbours
from forcebench.errors import InputError
from forcebench.integrations import PACKAGES
from forcebench.integrations.common.extractor import Extractor
from forcebench.integrations.common.options import places
from forcebench.integrations.common.plain import PlainCheckpoint


def answer(extractor: Extractor, request: PlainCheckpoint, gradients: bool) -> PlainCheckpoint:
    family, settings = request.family or extractor.family, extractor.settings
    known, frames = weight_map(family).elements(settings), request.frames
    if not request.family:
        most = most_neighbours(extractor)
        frames = [frame.with_at_most(most) for frame in generated(known, extractor.cutoff)]
        settings = settings | {"dtype": str(extractor.dtype).removeprefix("torch.")}
    results: dict[str, list[Tensor]] = {}
    for frame in frames:
        places(sorted(set(frame.numbers.tolist())), known)
        outputs = extractor.evaluate(frame, gradients)
        if gradients:
            outputs["forces"].square().sum().backward()
        for name, value in outputs.items():
            if name != "stress" or frame.pbc.all():
                results.setdefault(name, []).append(value.detach())
    state = {name: tensor.numpy() for name, tensor in extractor.model.state_dict().items()}
    return PlainCheckpoint(
        family,
        settings,
        state | extractor.constants,
        frames,
        {name: torch.cat(values).numpy() for name, values in results.items()},
        {
            name: p.grad.numpy()
            for name, p in extractor.model.named_parameters()
            if p.grad is not None
        },
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package")
    for name in ("checkpoint", "request", "answer", "--write"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--trust", action="store_true")
    parser.add_argument("--gradients", action="store_true")
    arguments = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    request = PlainCheckpoint.load(arguments.request)
    try:
        (package,) = (one for one in PACKAGES.values() if one.name == arguments.package)
        assert package.checkpoints
        if not is_installed(package):
            raise InputError(f"{sys.executable} has no {package.name} to read it with")
        extractor: Extractor = import_module(package.checkpoints.reader).Checkpoint(
            arguments.checkpoint, request.family, arguments.trust, request.settings.get("head")
        )
        if arguments.write:
            extractor.write(request.arrays, arguments.write)
            PlainCheckpoint(request.family).save(arguments.answer)
        else:
            answer(extractor, request, arguments.gradients).save(arguments.answer)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except Exception as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split())[:500]}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
