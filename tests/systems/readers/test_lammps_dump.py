import struct

import pytest
from saved_files import read

from forcebench.errors import InputError

FRAME = (
    "ITEM: TIME\n0.5\nITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n"
    "0 8\n0 8\n0 8\nITEM: ATOMS id element x y z fx fy fz c_pe\n"
    "2 H 2 0 0 -1 0 0 0.25\n1 O 0 0 0 1 0 0 0.75\n"
)


@pytest.mark.parametrize(
    ("style", "length", "energy"),
    [("metal", 1, 1), ("real", 1, 0.0433641), ("electron", 0.529177, 27.2114)],
)
def test_forces_and_summed_energies_in_the_style_before_the_first_frame(
    style, length, energy, tmp_path
):
    text = f"ITEM: UNITS\n{style}\n{FRAME * 2}"
    system = read(tmp_path, "a.dump", text, frames=1, energy_key="c_pe")
    found = system.base[0].positions[1, 0], system.energies[0], *system.forces[:, 0]
    assert found == pytest.approx((2 * length, energy, energy / length, -energy / length), 1e-5)


def test_forces_in_no_stated_style_are_never_labels(tmp_path, caplog):
    assert read(tmp_path, "a.dump", FRAME).forces is None
    assert "1 of 1 frames have no energy" in caplog.text
    with pytest.raises(InputError, match="energy_key=c_pe is not among"):
        read(tmp_path, "a.dump", FRAME, energy_key="c_pe")
    with pytest.raises(InputError, match="the units 'lj'"):
        read(tmp_path, "a.dump", f"ITEM: UNITS\nlj\n{FRAME}")


@pytest.mark.parametrize(
    ("bounds", "pbc"),
    [("xy xz yz pp pp fs", [1, 1, 0]), ("pp ff pp xy xz yz", [1, 0, 1]), ("xy xz yz", [1, 1, 1])],
)
def test_the_boundaries_of_a_tilted_box(bounds, pbc, tmp_path):
    text = FRAME.replace("pp pp pp\n0 8\n0 8\n0 8", f"{bounds}\n0 9 1\n0 8 0\n0 8 0")
    (frame,) = read(tmp_path, "a.dump", text).base
    assert (frame.pbc.tolist(), frame.cell[:2].tolist()) == (pbc, [[8, 0, 0], [1, 8, 0]])


def test_a_header_that_counts_too_few_atoms_is_refused(tmp_path):
    with pytest.raises(InputError, match="says 1 atoms, but it lists 2"):
        read(tmp_path, "a.dump", FRAME.replace("ATOMS\n2", "ATOMS\n1"))


def test_a_binary_dump_with_other_columns_is_refused(tmp_path):
    def dump(columns):
        head = struct.pack(
            "=q10siiqqi6i6d", -10, b"DUMPCUSTOM", 1, 2, 0, 1, 0, *[0] * 6, *[0, 8] * 3
        )
        head += struct.pack("=iibi", 11, 0, 0, len(columns)) + columns
        return head + struct.pack("=ii11d", 1, 11, 1, 1, 2, 3, 4, *[0] * 6)

    keys = {"format": "lammps-dump-binary", "type_map": ["O"]}
    system = read(tmp_path, "a.bin", dump(b"id type x y z vx vy vz fx fy fz"), **keys)
    assert system.base[0].positions.tolist() == [[2, 3, 4]]
    with pytest.raises(InputError, match="write a text dump"):
        read(tmp_path, "a.bin", dump(b"id type vx vy vz x y z fx fy fz"), **keys)
