"""Bad files get one message, before any upstream package is needed."""

import numpy as np
import pytest
import torch
from ase.build import molecule

from forcebench.cli import main
from forcebench.errors import InputError, Unavailable
from forcebench.models.checkpoints import import_checkpoint


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_PEERS", str(tmp_path / "none"))
    contents = {"hyper_parameters": {}, "state_dict": {"weight": torch.full([64], 7.0)}}
    torch.save(contents, tmp_path / "mine.ckpt")
    return tmp_path / "mine.ckpt"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a file that torch.save"),
        (lambda data: b"<html>404</html>", "not a file that torch.save"),
        (lambda data: data[: len(data) // 2], "damaged or cut short"),
        (lambda data: data.replace(np.float32([7] * 64).tobytes(), bytes(256)), "its checksum"),
    ],
)
def test_a_damaged_file_is_refused(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"mine\.ckpt .*{message}"):
        import_checkpoint(path, "schnet", molecule("H2O"))


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("mace", "torchmd-net checkpoint, for tensornet or schnet and not mace"),
        ("deepmd", "torchmd-net checkpoint, for tensornet or schnet and not deepmd"),
        ("pme", "checkpoints exist for deepmd, dpa3, mace, tensornet, schnet"),
    ],
)
def test_another_family_is_refused(path, family, message):
    with pytest.raises(InputError, match=message):
        import_checkpoint(path, family, molecule("H2O"))


def test_a_missing_file_is_named(path):
    with pytest.raises(InputError, match=r"no checkpoint file .*other\.ckpt"):
        import_checkpoint(path.with_name("other.ckpt"), "schnet", molecule("H2O"))


def test_a_tensorflow_graph_gets_the_way_to_convert_it(path):
    with pytest.raises(InputError, match="dp convert-backend"):
        import_checkpoint(path.rename(path.with_suffix(".pb")), "deepmd", molecule("H2O"))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_sound_file_needs_upstreams_environment(path, zipped):
    torch.save(torch.load(path), path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(Unavailable, match="make peers"):
        import_checkpoint(path, "schnet", molecule("H2O"))


def test_the_command_line_gives_one_line_and_status_2(path, capsys):
    arguments = ["model=mace", f"model.checkpoint={path}", "system.atoms=6", f"out={path.parent}"]
    assert main(["run", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "mine.ckpt is a torchmd-net checkpoint" in line
