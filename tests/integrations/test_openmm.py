"""OpenMM-ML with a barostat: plain, under `launch`, and on our calculator."""

from pathlib import Path

import numpy as np
import pytest
from peer_environments import require

from forcebench.checkpoints.peer import run_in_peer

pytestmark = pytest.mark.peers

SCRIPT = """
import sys
import numpy as np, openmm, openmm.app
from openmmml import MLPotential
from forcebench.systems.water import water

(atoms,) = water(24).to_atoms()
topology = openmm.app.Topology()
chain = topology.addChain()
for symbol in atoms.symbols:
    element = openmm.app.Element.getBySymbol(symbol)
    topology.addAtom(symbol, element, topology.addResidue("X", chain))
topology.setPeriodicBoxVectors(atoms.cell.array / 10)
if sys.argv[1] == "calculator":
    import forcebench

    calculator = forcebench.Calculator(forcebench.load("mace.model", trust=True))
    system = MLPotential("ase").createSystem(topology, calculator=calculator)
else:
    import mace

    system = MLPotential("mace", modelPath="mace.model").createSystem(topology)
system.addForce(barostat := openmm.MonteCarloBarostat(1000, 300, 1))
barostat.setRandomNumberSeed(1)
integrator = openmm.VerletIntegrator(0.0005)
context = openmm.Context(system, integrator, openmm.Platform.getPlatform("Reference"))
context.setPositions(atoms.positions / 10)
integrator.step(8)
state = context.getState(forces=True)
volume = state.getPeriodicBoxVolume()._value * 1000 / atoms.get_volume()
np.savez(sys.argv[1], forces=state.getForces(asNumpy=True)._value, volume=volume)
"""


def test_a_run_with_a_barostat_ends_where_the_plain_one_does(tmp_path):
    require("simulation")
    (tmp_path / "npt.py").write_text(SCRIPT)

    def run(*arguments):
        done = run_in_peer("simulation", list(map(str, arguments)), tmp_path)
        assert done.returncode == 0, done.stderr
        return [line for line in done.stderr.splitlines() if line.startswith("forcebench: ")]

    run(Path(__file__).parent / "lammps/package_side.py", "save_mace", "mace.model")
    assert not run("npt.py", "plain")
    said = run("-m", "forcebench.cli", "launch", "--strict", "python", "npt.py", "launched")
    assert "replaced" in said[0] and not any("as before" in line for line in said), said
    run("npt.py", "calculator")
    plain = np.load(tmp_path / "plain.npz")
    assert abs(plain["volume"] - 1) > 1e-3
    # OpenMM-ML's two routes agree on the electronvolt to six digits.
    for name, limit in (("launched", 1e-9), ("calculator", 1e-5)):
        found = np.load(tmp_path / f"{name}.npz")
        assert found["volume"] == pytest.approx(plain["volume"], rel=1e-12)
        assert abs(found["forces"] - plain["forces"]).max() < limit * abs(plain["forces"]).max()
