"""Where deepmd-kit's fixed number of neighbours, `sel`, makes its results differ from ours."""

from collections.abc import Sequence

import torch
from ase.data import chemical_symbols
from torch import Tensor

from forcebench.core.frames import Frame
from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError
from forcebench.integrations.common.plain import Settings
from forcebench.models.dpa3.geometry import exponential_switch


def excess(edges: Tensor, types: Tensor, sel: Sequence[int]) -> Tensor:
    """(atoms, types): how many more neighbours there are than `se_e2_a` has slots for."""
    receivers, senders = edges
    counts = (receivers * len(sel) + types[senders]).bincount(minlength=len(types) * len(sel))
    return counts.view(-1, len(sel)) - counts.new_tensor(sel)


def require_slots(frame: Frame, cutoff: float, elements: Sequence[int], sel: Sequence[int]) -> None:
    types = torch.tensor([elements.index(number) for number in frame.numbers.tolist()])
    over = excess(torch.as_tensor(neighbour_list(frame, cutoff)[0]), types, sel)
    atom, kind = divmod(int(over.argmax()), len(sel))
    if over[atom, kind] > 0:
        raise InputError(
            f"atom {atom} has {sel[kind] + int(over[atom, kind])} "
            f"{chemical_symbols[elements[kind]]} neighbours, but the checkpoint's sel allows "
            f"{sel[kind]}: upstream drops the farthest, which is not implemented"
        )


def has_tie(distances: Tensor, centres: Tensor, flow: Settings, rounding: float) -> Tensor:
    """Whether only rounding, in Å, decides which neighbours a DPA-3 sees, as in a perfect crystal.

    That is so where its last slot falls between two equal distances, and for an atom on a cutoff
    at which the energy jumps. `distances` are in float64.
    """
    order = (centres.double() * 2 * flow["e_rcut"] + distances).argsort()
    distances, centres = distances[order], centres[order]
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(centres, centres)
    repeats = distances.diff(prepend=distances.new_zeros(1)) < rounding
    is_tied = torch.zeros_like(repeats)
    for kind in "ea":
        cutoff = flow[f"{kind}_rcut"]
        is_tied |= repeats & (ranks == flow[f"{kind}_sel"]) & (distances < cutoff)
        if _jump(flow, kind) > rounding:
            is_tied |= (distances - cutoff).abs() < rounding
    return is_tied.any()


def _jump(flow: Settings, kind: str) -> float:
    """The weight that an edge ("e") or an angle ("a") loses at once, at its cutoff."""
    if kind == "a" and not flow["smooth_edge_update"]:
        return 1.0
    if not flow["use_exp_switch"]:
        return 0.0
    cutoff = torch.tensor(flow[f"{kind}_rcut"], dtype=torch.float64, device="cpu")
    return float(exponential_switch(cutoff, flow[f"{kind}_rcut_smth"], torch.inf))
