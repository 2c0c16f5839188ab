"""The object behind `pair_style mliap unified`. LAMMPS has the ranks and the lists."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from ase import units
from ase.data import chemical_symbols
from numpy.typing import NDArray
from torch import nn

from forcebench.core.declared import cutoff_of, declared_elements
from forcebench.errors import InputError
from forcebench.frozen import Frozen, freeze
from forcebench.integrations.lammps.ghosts import LammpsExchange, MpiExchange

_ELECTRON_VOLT = {"metal": 1.0, "real": units.mol / units.kcal}  # both measure in Å


class PairStyle:
    # ML-IAP hands over neither the atoms' IDs nor the units. `session.start` sets these.
    lammps: ClassVar[Any] = None
    comm: ClassVar[Any] = None

    ndescriptors = nparams = 1  # ML-IAP allocates by them

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.element_types = [chemical_symbols[number] for number in declared_elements(model)]
        self.rcutfac = cutoff_of(model) / 2  # ML-IAP takes it for a radius, and adds two
        self.exchange: MpiExchange | None = None

    @cached_property
    def frozen(self) -> Frozen:
        return freeze(self.model)

    def compute_descriptors(self, data: Any) -> None:
        """`compute_forces` does all the work."""

    def compute_gradients(self, data: Any) -> None:
        """`compute_forces` does all the work."""

    def compute_forces(self, data: Any) -> None:
        electron_volt, exchange = self._checked_unit(data), self._exchange_for(data)
        # Under `hybrid`, an atom of the type NULL has the element -1, no pair and no energy.
        elements = _array(data, "elems", data.ntotal).clip(0)
        receivers, senders = (_array(data, name, data.npairs) for name in ("pair_i", "pair_j"))
        energies, gradients = self.frozen(
            torch.from_numpy(elements[exchange.atom_of_row].astype(np.int64)),
            data.nlocal,
            torch.from_numpy(receivers.astype(np.int64)),
            torch.from_numpy(exchange.row_of_atom.take(senders)),
            torch.from_numpy(data.rij if data.npairs else np.empty((0, 3))),
            exchange,
        )
        listed = energies.numpy()[_array(data, "iatoms", data.nlistatoms)]
        if self.frozen.offset:  # of the whole system, as TorchMD-Net's mean is
            listed += self.frozen.offset / max(self.comm.allreduce(len(listed)), 1)
        if not np.isfinite(listed.sum() + float(gradients.sum())):
            step = self.lammps.extract_global("ntimestep")
            raise InputError(f"the model gives NaN or infinity at step {step}: do atoms overlap?")
        listed *= electron_volt
        data.energy = listed.sum()
        if len(listed) and isinstance(exchange, LammpsExchange):  # KOKKOS gives a view
            data.eatoms[:] = listed
        elif len(listed):
            data.eatoms = listed
        if data.npairs:
            data.update_pair_forces(np.multiply(gradients.numpy(), electron_volt, dtype=float))

    def _checked_unit(self, data: Any) -> float:
        """One eV in the input's units, once the input has shown no setting that we cannot serve."""
        if self.lammps is None:
            raise InputError("this pair style needs LAMMPS to be started as `forcebench lmp`")
        if (style := self.lammps.extract_global("units")) not in _ELECTRON_VOLT:
            raise InputError(f"the model needs `units metal` or `units real`, not `units {style}`")
        if data.natomneigh > data.nlistatoms:
            raise InputError("end `pair_style mliap unified FILE` with 0: ghosts need no lists")
        if not isinstance(_array(data, "elems", data.ntotal), np.ndarray):
            raise InputError("the model runs on the CPU, but KOKKOS keeps the atoms on a GPU")
        if data.nlistatoms and self.lammps.extract_global("nbonds"):
            self._require_bonded_pairs(data)
        return _ELECTRON_VOLT[style]

    def _require_bonded_pairs(self, data: Any) -> None:
        weights = [self.lammps.extract_global(f"special_{kind}") for kind in ("lj", "coul")]
        partners = self.lammps.numpy.extract_atom("nspecial", nelem=data.nlocal, dim=3)
        if not np.any(weights, 0)[1:].all() and partners[data.iatoms].any():
            raise InputError(
                "LAMMPS hides bonded atoms from each other, and the model needs every pair: "
                "use `special_bonds lj/coul 1 1 1`, or delete the bonds"
            )

    def _exchange_for(self, data: Any) -> LammpsExchange | MpiExchange:
        if hasattr(data, "forward_exchange"):
            return LammpsExchange(data)
        tags = np.zeros(data.ntotal, dtype=np.int64)
        if data.ntotal:
            tags[:] = self.lammps.numpy.extract_atom("id", nelem=data.ntotal)
        # By the tags themselves, since fixes too may move atoms between ranks.
        is_stale = not (self.exchange and self.exchange.serves(tags, data.nlocal))
        if self.comm.allreduce(is_stale) or self.exchange is None:
            self.exchange = MpiExchange(self.comm, tags, data.nlocal)
        return self.exchange


def _array(data: Any, name: str, length: int) -> NDArray[np.int32]:
    """ML-IAP cannot show an array that is empty."""
    return getattr(data, name) if length else np.empty(0, dtype=np.int32)
