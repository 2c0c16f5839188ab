"""deepmd-kit's `se_e2_a` and DPA-3."""

from functools import partial

import torch
from changes import Change
from integrations.deepmd import cases
from sequences import Call

BY_MODULE, CONVERTS = False, False  # its precision is a setting


def _built(settings, dtype, **changes):
    torch.set_default_dtype(torch.float64)
    return cases.build(settings(str(dtype).removeprefix("torch."), **changes))


architectures = {
    "se_e2_a": partial(_built, cases.settings_with, type_one_side=False, resnet_dt=True),
    "se_e2_a, one side": partial(_built, cases.settings_with, type_one_side=True),
    "DPA-3": partial(_built, cases.dpa3_with, nlayers=2),
    "DPA-3 that drops neighbours": partial(_built, cases.dpa3_with, nlayers=2, e_sel=14, a_sel=4),
}
CHANGES = {
    "exclude atoms": Change(lambda model, rng: model.atomic_model.reinit_atom_exclude([1]), False),
    "exclude pairs": Change(
        lambda model, rng: model.atomic_model.reinit_pair_exclude([(0, 1)]), False
    ),
}


def draw_call(rng, usual):
    unusual = ["unwrapped", "no box", "dense", "one type", "virtual atom", "atomic virial", "box"]
    kind = "usual" if usual else rng.choice(["usual"] * 3 + unusual)
    frames, seed = rng.choice([1, 2]), rng.getrandbits(16)

    def run(model, dtype):
        generator = torch.Generator().manual_seed(seed)
        coord, types, box = (x[:frames].clone() for x in (cases.COORD, cases.TYPES, cases.BOX))
        coord += 0.05 * torch.randn(coord.shape, generator=generator, dtype=coord.dtype)
        if kind == "unwrapped":
            cells = torch.randint(-1000, 1000, coord.shape, generator=generator)
            coord += cells.to(box) @ box.view(-1, 3, 3)
        elif kind == "dense":
            coord, box = 0.7 * coord, 0.7 * box
        elif kind == "one type":
            types.zero_()
        elif kind == "virtual atom":
            types[:, -1] = -1
        variables = {"coord": coord.requires_grad_(seed % 2 == 0)}
        variables["box"] = box.requires_grad_(kind == "box")
        box = None if kind == "no box" else box
        outputs = model(coord, types, box, do_atomic_virial=kind == "atomic virial")
        if not model.training:  # its graph then lacks the forces, and gives no true gradient
            outputs["virial"] = outputs["virial"].detach()
        return outputs, variables

    return Call(
        f"{frames} frames, {kind}", run, kind in ("usual", "unwrapped", "no box", "atomic virial")
    )
