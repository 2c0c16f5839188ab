"""LAMMPS's unit styles, which ASE converts. A file that names none is in Å."""

from ase.calculators.lammps import convert
from ase.calculators.lammps.unitconvert import UNITSETS

from forcebench.errors import InputError
from forcebench.systems.units import size_of


def require_style(style: str) -> str:
    style = "metal" if size_of(style, "length") == 1 else style.lower()
    if style not in UNITSETS:
        raise InputError(
            f"it states the units {style[:40]!r}, which are no style of LAMMPS with lengths"
        )
    return style


def daltons(mass: str, style: str) -> float:
    if style in ("metal", "real"):  # exactly, since a mass's digits say how well it is known
        return float(mass)
    return float(convert(float(mass), "mass", style, "metal"))
