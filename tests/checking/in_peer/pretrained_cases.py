"""Runs where SevenNet and CHGNet are installed: checks one, with or without a planted fault."""

import json
import runpy
import sys
from pathlib import Path

import forcebench

EXAMPLES = Path(__file__).parents[3] / "examples"


def partly_hidden(values):
    """The same values, with a tenth of their slope hidden from autograd."""
    return 0.9 * values + 0.1 * values.detach()


def sevennet(planted):
    model = runpy.run_path(EXAMPLES / "check_sevennet.py")["SevenNet"]()
    if planted:
        basis = model.network.edge_embedding.basis_function
        basis.register_forward_hook(lambda _, inputs, output: partly_hidden(output))
    return model


def chgnet(planted):
    model = runpy.run_path(EXAMPLES / "check_chgnet.py")["CHGNet"]()
    if planted:
        bonds = model.network.bond_basis_expansion
        bonds.register_forward_hook(lambda _, inputs, out: (partly_hidden(out[0]), *out[1:]))
    return model


if __name__ == "__main__":
    name, state = sys.argv[1:]
    report = forcebench.check({"sevennet": sevennet, "chgnet": chgnet}[name](state == "planted"))
    print(report)
    found = {
        "checked": sorted({one.quantity for one in report.findings}),
        "wrong": [(one.quantity, one.probe, one.cause) for one in report.failures if one.decided],
        "undecided": sorted({one.quantity for one in report.failures if not one.decided}),
    }
    Path("report.json").write_text(json.dumps(found))
