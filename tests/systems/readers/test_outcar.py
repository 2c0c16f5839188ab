import numpy as np
import pytest
from ase import units
from saved_files import read, symbols

from forcebench.errors import InputError


def lattice(side):
    rows = "".join(" {:.9f} {:.9f} {:.9f}  0.2 0.0 0.0\n".format(*row) for row in side * np.eye(3))
    return f"      direct lattice vectors       reciprocal lattice vectors\n{rows}\n"


POTENTIALS = " POTCAR:    PAW_PBE Na_pv 19Sep2006\n POTCAR:    PAW_PBE H1.25 07Sep2000\n"
HEADER = f" vasp.6.4.2\n{POTENTIALS * 2}   ions per type =     1   1\n{lattice(5)}"


def table(force, title="", more=""):
    return (
        f" POSITION          TOTAL-FORCE (eV/Angst){title}\n ------\n"
        f"  1.00000  1.00000  1.00000  {force:.6f}  0.000000  0.000000{more}\n"
        f"  2.00000  1.00000  1.00000{-force:.6f}  0.000000  0.000000{more}\n ------\n\n"
    )


def energies(energy, ml="", more=""):
    return (
        f"  {ml}FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n  ------\n"
        f"  free  energy {ml}TOTEN  = {energy - 0.5:.8f} eV{more}\n\n"
        f"  {ml}energy  without entropy= 1.0{more}  {ml}energy(sigma->0) = {energy:.8f}{more}\n\n"
    )


def learned(energy):
    return lattice(6) + table(9, " (ML)") + energies(energy, "ML ")


def test_machine_learned_steps_are_left_out_unless_there_is_no_other(tmp_path, capsys):
    text = HEADER + learned(-1) + lattice(7) + table(0.5) + energies(-6) + learned(-2)
    system = read(tmp_path, "OUTCAR", text)
    assert (symbols(system), system.base[0].cell[0, 0]) == ("Na H", 7)
    assert (system.energies.tolist(), system.forces[:, 0].tolist()) == ([-6], [0.5, -0.5])
    assert "left out 2 machine-learned (ML) step(s)" in capsys.readouterr().err
    system = read(tmp_path, "run.log", HEADER + learned(-1) + learned(-2))
    assert (system.energies.tolist(), system.label_keys["energy"]) == ([-1, -2], "ML_energy")


def test_the_terms_without_van_der_waals_are_not_the_labels(tmp_path):
    text = HEADER + table(0.5, ",  FORCE-w/o vdW (eV/Angst)", "  0.400000  NaN  0.000000")
    text += energies(-6, more="    w/o vdW =  -5.00000000")
    system = read(tmp_path, "outcar", text)
    assert (system.energies.tolist(), system.forces[:, 0].tolist()) == ([-6], [0.5, -0.5])
    assert read(tmp_path, "outcar", text, energy_key="free_energy").energies.tolist() == [-6.5]


def test_with_nwrite_0_each_table_keeps_its_own_energy(tmp_path, capsys):
    text = HEADER + table(1) + energies(-1) + energies(-2) + energies(-3) + table(4) + energies(-4)
    system = read(tmp_path, "OUTCAR", text + table(5))
    assert (system.energies.tolist(), system.forces[::2, 0].tolist()) == ([-1, -4], [1, 4])
    assert "left out 3 incomplete step(s)" in capsys.readouterr().err
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, "OUTCAR", HEADER + table(1))


def test_the_stress_has_ase_s_sign_order_and_unit(tmp_path):
    text = HEADER + "  in kB  10.0  20.0  30.0  40.0  50.0  60.0\n" + table(1) + energies(-1)
    stress = read(tmp_path, "OUTCAR", text).stresses[0] / units.GPa
    np.testing.assert_allclose(stress, [[-1, -4, -6], [-4, -2, -5], [-6, -5, -3]])


def test_a_force_too_wide_for_its_field_is_refused(tmp_path):
    with pytest.raises(InputError, match="forces hold NaN"):
        read(tmp_path, "OUTCAR", HEADER + table(7).replace("-7.000000", "*" * 9) + energies(-1))


def test_each_of_two_joined_runs_has_its_own_elements(tmp_path):
    run = HEADER + table(1) + energies(-1)
    assert symbols(read(tmp_path, "OUTCAR", run + run.replace("Na_pv", "K_sv")), 1) == "K H"
