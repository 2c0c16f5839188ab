import platform
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
import torch
from tiny_models import tiny_model
from tiny_structures import molecule
from toy_kernels import (
    MESSAGES,
    PAIR_ENERGY,
    assert_same_through_second_order,
    message_inputs,
    messages,
    pair_energy,
    pair_inputs,
    plain_messages,
    plain_pair_energy,
)

from forcebench import Batch, prepare
from forcebench.errors import Unavailable
from forcebench.kernels import build as builder
from forcebench.kernels import cpu, matmul
from forcebench.kernels.build import build
from forcebench.kernels.source import generate, preamble

SOURCE = 'extern "C" int answer() { return 6 * 7; }'
ARM_COMPILER = "aarch64-linux-gnu-g++"


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    """An empty cache, on disk and in the process."""
    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path))
    loaded = (cpu._entry_point, matmul._library)
    for function in loaded:
        function.cache_clear()
    yield tmp_path / "kernels"
    for function in loaded:
        function.cache_clear()


def test_builders_at_the_same_time_share_one_library(kernels):
    with ThreadPoolExecutor(4) as pool:
        assert [library.answer() for library in pool.map(build, [SOURCE] * 4)] == [42] * 4
    (library,) = kernels.glob("*.so")
    built = library.stat().st_mtime_ns
    build(SOURCE)
    assert library.stat().st_mtime_ns == built


def test_other_flags_get_another_library(monkeypatch):
    for value in (1, 2):
        monkeypatch.setenv("FORCEBENCH_CXXFLAGS", f"-DVALUE={value}")
        assert build('extern "C" int answer() { return VALUE; }').answer() == value


def test_a_damaged_library_is_built_again(kernels, tmp_path, monkeypatch):
    build(SOURCE)
    (library,) = kernels.glob("*.so")
    damaged = tmp_path / "other" / "kernels" / library.name
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(b"not a library")
    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path / "other"))
    assert build(SOURCE).answer() == 42


def test_a_failed_build_leaves_no_entry(kernels):
    with pytest.raises(Unavailable, match="could not build a kernel"):
        build("not C++")
    assert [path.suffix for path in kernels.iterdir()] in ([], [".lock"])


@pytest.mark.parametrize("strategy", ["custom_op", "compile", "custom_op_compile"])
def test_a_missing_compiler_says_what_to_install(strategy, tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    model = tiny_model("schnet")
    with pytest.raises(Unavailable, match=r"apt install g\+\+"):
        prepare(model, strategy)(Batch.from_atoms(molecule(), model.cutoff, torch.float64))


@pytest.mark.skipif(
    platform.machine() != "x86_64" or "AVX" not in torch.backends.cpu.get_cpu_capability(),
    reason="needs a processor that runs AVX2",
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("flags", ["-mavx2 -mfma", "-march=x86-64"])
def test_narrower_vectors_give_the_same_results(flags, dtype, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CXXFLAGS", flags)
    inputs = message_inputs(channels=11, dtype=dtype)
    assert_same_through_second_order(messages, plain_messages, inputs)
    assert_same_through_second_order(pair_energy, plain_pair_energy, pair_inputs(dtype=dtype))
    a, b = inputs[0].flatten(0, 1).repeat(5, 1), inputs[1][:, 0].T.repeat(1, 5)
    torch.testing.assert_close(matmul.matmul(a, b, None), a @ b)


@pytest.mark.parametrize(
    "target", [[ARM_COMPILER], ["x86_64-linux-gnu-g++", "-march=skylake-avx512"]], ids=" ".join
)
@pytest.mark.parametrize("real_bytes", [4, 8])
def test_sources_compile_for_other_processors(real_bytes, target, tmp_path):
    if not shutil.which(target[0]):
        pytest.skip(f"needs {target[0]}")
    product = files("forcebench.kernels").joinpath("matmul.h").read_text()
    for source in (
        generate(MESSAGES, real_bytes, 11),
        generate(PAIR_ENERGY, real_bytes, 1),
        preamble(real_bytes, "LANES") + product,
    ):
        command = [*target, "-std=c++17", "-O1", "-fopenmp", "-c", "-xc++", "-", "-o", "k.o"]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)


def test_missing_kernels_are_built_side_by_side_and_give_the_bits_of_a_warm_run(monkeypatch, capfd):
    inputs, runs, compile_one = message_inputs(), [], builder._compile
    both_have_started = threading.Barrier(2, timeout=60)

    def compile_together(command, source, *arguments):
        if "-shared" in arguments:
            both_have_started.wait()
        return compile_one(command, source, *arguments)

    def work():
        runs.append(features := inputs[0].detach().requires_grad_())
        result = messages(features, *inputs[1:])
        return result, *torch.autograd.grad(result.square().sum(), features)

    monkeypatch.setattr(builder, "usable_cores", lambda: 2)
    monkeypatch.setattr(builder, "_compile", compile_together)
    builder.announce_build.cache_clear()
    cold, warm = builder.side_by_side(work), builder.side_by_side(work)
    assert len(runs) == 2 + 1 and all(map(torch.equal, cold, warm))
    torch.testing.assert_close(cold[0], plain_messages(*inputs))
    assert "forcebench: building kernels" in capfd.readouterr().err
