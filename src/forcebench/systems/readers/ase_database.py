"""An ASE database. `ase.io.read` leaves out its rows' keys and data, and the units of those."""

from collections.abc import Iterator
from pathlib import Path

import ase.db
from ase import Atoms


def rows(path: Path, format: str) -> Iterator[Atoms]:
    kind = "aselmdb" if path.suffix == ".aselmdb" else format
    database = ase.db.connect(path, kind, use_lock_file=False, serial=True)
    for row in database.select():
        atoms, metadata = row.toatoms(), dict(database.metadata)
        units = metadata.pop("_property_unit_dict", {})  # SchNetPack's, for `row.data`
        atoms.info.update(metadata | row.key_value_pairs)
        own = getattr(atoms.calc, "results", {})
        for key, value in row.data.items():
            name = f"data_{key}" if key in own or key in atoms.info else key
            atoms.info[name] = value
            if key in units:
                atoms.info[f"{name}_unit"] = units[key]
        yield atoms
