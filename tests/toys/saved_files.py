"""Text saved as a user's file, and read back as a system."""

from ase.data import chemical_symbols
from toy_potential import workload


def read(folder, name, content, **keys):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return workload("file", path=folder / name, **keys)


def symbols(system, index=0):
    return " ".join(chemical_symbols[number] for number in system.base[index].numbers)
