"""Symmetrix-XL, which runs mace-torch's models in C++: the peer of `Calculator` for MACE."""

# mypy: disable-error-code="import-not-found"

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from forcebench.core.declared import offered
from forcebench.errors import Unsupported
from forcebench.integrations import PACKAGES, package_of
from forcebench.integrations.common.engine import Engine, Request, Step, ase_step


@dataclass
class Symmetrix(Engine):
    profile: str = "speed"
    pipeline: str = "whole-module"
    spline_points: int = 256

    # Its default splines err by more than float32's limit, and finer ones could slow it down.
    own_limit = 5e-4

    def start(self, request: Request) -> Step:
        import symmetrix

        elements = sorted(set(request.atoms.numbers.tolist()))

        def convert(to: Path) -> None:
            from symmetrix.extract_mace_data import extract_mace_data

            package_model = offered(request.model(), "package_model")
            if not package_model or package_of(package_model()[0]) is not PACKAGES["mace"]:
                raise Unsupported("Symmetrix-XL runs only mace-torch's own models")
            with TemporaryDirectory() as folder:
                torch.save(package_model()[0], saved := f"{folder}/mace.model")
                data = extract_mace_data(saved, elements, num_spline_points=self.spline_points)
            to.write_text(json.dumps(data))

        calculator = symmetrix.Symmetrix(
            request.kept(f"symmetrix-{self.spline_points}.json", convert),
            dtype=str(torch.get_default_dtype()).removeprefix("torch."),
            execution_profile=self.profile,
            execution_pipeline=self.pipeline,
        )
        return ase_step(request, calculator)
