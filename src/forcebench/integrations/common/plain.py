"""What crosses between the interpreters: JSON settings and named arrays, never a pickle."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forcebench.core.frames import Frame

Arrays = dict[str, NDArray[Any]]
Settings = dict[str, Any]

_FRAME_FIELDS = ("numbers", "positions", "cell", "pbc")


@dataclass
class PlainCheckpoint:
    """A checkpoint under upstream's own names, and upstream's float64 results on some frames.

    `results` holds `energy`, `forces` and `stress` (of the periodic frames, if upstream has it).
    `gradients` are those of the sum of squared forces, by parameter.
    """

    family: str
    settings: Settings = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    frames: list[Frame] = field(default_factory=list)
    results: Arrays = field(default_factory=dict)
    gradients: Arrays = field(default_factory=dict)

    def save(self, path: Path) -> None:
        groups = {"arrays": self.arrays, "results": self.results, "gradients": self.gradients}
        for index, frame in enumerate(self.frames):
            groups[str(index)] = {name: getattr(frame, name) for name in _FRAME_FIELDS}
        flat = {f"{group}/{name}": x for group, held in groups.items() for name, x in held.items()}
        header = json.dumps([self.family, self.settings, len(self.frames)]).encode()
        with path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, header=np.array(header), **flat)

    @classmethod
    def load(cls, path: Path) -> "PlainCheckpoint":
        groups: dict[str, Arrays] = {"arrays": {}, "results": {}, "gradients": {}}
        with np.load(path, allow_pickle=False) as saved:
            family, settings, count = json.loads(saved["header"].item())
            for key in saved:
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = saved[key]
        frames = [Frame(**groups[str(index)]) for index in range(count)]
        return cls(
            family, settings, groups["arrays"], frames, groups["results"], groups["gradients"]
        )
