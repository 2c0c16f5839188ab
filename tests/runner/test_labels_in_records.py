import pytest

from forcebench.records import read_records
from forcebench.runner.cells import plan

FILE = "2\nProperties=species:S:1:pos:R:3:f:R:3 e=-1\nH 0 0 0 1 0 0\nH 0 0 1 -1 0 0\n"


@pytest.mark.parametrize(
    ("keys", "labels", "said"),
    [
        ([], None, "had no labels, so its targets were made up"),
        (
            ["system.energy_key=e", "system.forces_key=f"],
            {"energy": "e", "forces": "f"},
            "had labels: energy from e, forces from f",
        ),
    ],
)
def test_the_record_and_the_terminal_name_the_labels(keys, labels, said, worker, capsys):
    (worker.folder / "a.xyz").write_text(FILE)
    worker.arguments.remove("system.atoms=24")
    assert worker.run("task=train_loop", "system=file", "system.path=a.xyz", *keys) == 0
    assert read_records(worker.out)[0]["environment"]["labels"] == labels
    assert f"train_loop on a.xyz {said}" in capsys.readouterr().out


def test_a_cell_that_sets_no_label_key_has_the_config_of_the_first_release():
    (cell,) = plan([{"system": "file", "system.path": "a.xyz"}])
    assert cell.config["system"] == {
        "name": "file",
        "_target_": "forcebench.systems.file.file",
        "path": "a.xyz",
        "repeat": [1, 1, 1],
        **dict.fromkeys(["frames", "structures", "type_map", "cell", "pbc", "format"]),
    }
