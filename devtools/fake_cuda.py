"""What a GPU would do in a step, found without one.

The step runs on the CPU, along the GPU's paths. Each of its ops is repeated on fake CUDA tensors,
which have no values: an op that would make the host wait for one cannot pass unseen.
"""

import ctypes
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from devtools import absent_gpu
from devtools.absent_gpu import faked
from forcebench._torch.dispatch import tree_leaves
from forcebench._torch.inductor import compile_graphs
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.trace import actual_sizes, trace, typical_sizes
from forcebench.core.cache import cached_file, digest
from forcebench.core.progress import stage
from forcebench.kernels import cpu, gpu, groups
from forcebench.kernels.build import compiler, toolchain
from forcebench.kernels.program import Program
from forcebench.kernels.registry import BODIES

aten = torch.ops.aten
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.matmul}


class FakeCuda:
    def __init__(self) -> None:
        self.launches: Counter[str] = Counter()  # of products, of our kernels, and of the rest
        self.bytes = 0  # of the tensors that each launch reads or writes, each counted once
        self.waits: list[str] = []
        self.kernels: dict[Any, gpu.Launch] = {}
        self._fake = FakeTensorMode()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Notes all that runs inside, which has to be on the CPU."""
        with self._as_on_a_gpu(), _Reads(self), _Shadow(self):
            yield

    def compiled(self, inputs: Inputs) -> None:
        """Notes the forward and backward code that Inductor writes for an H100."""
        sizes = actual_sizes(inputs)

        def traced(table: dict[Any, Any]) -> Any:
            found = trace(inputs, False, typical_sizes(sizes), table)
            guards.enter_context(_device_guard())
            return absent_gpu.on_fake_cuda(found)

        with self._as_on_a_gpu(), absent_gpu.writing_for_an_h100(), ExitStack() as guards:
            code = compile_graphs(traced, absent_gpu.CUDA, len(inputs.tensors), 2, stage)
            run = partial(absent_gpu.dry_run, launched=lambda *x, **_: self.note("other", x))
            tensors = faked(inputs.tensors, self._fake)
            with self._fake, _Tally(self):
                results = run(code["forward"]["source"], tensors)
                arguments = [sizes[name] for name in code["backward_sizes"]]
                arguments += [results[place] for place in code["backward_inputs"]]
                run(code["backward"]["source"], arguments)

    def note(self, kind: str, touched: Any) -> None:
        self.launches[kind] += 1
        tensors = {id(x): x for x in tree_leaves(touched) if isinstance(x, Tensor)}
        for x in tensors.values():
            stored = (size for size, stride in zip(x.shape, x.stride(), strict=True) if stride)
            self.bytes += torch.Size(stored).numel() * x.element_size()

    @contextmanager
    def _as_on_a_gpu(self) -> Iterator[None]:
        on_gpu = gpu.launch

        def launch(program: Program, items: int, channels: int, *tensors: list[Tensor]) -> None:
            inputs, indices, outputs = tensors
            if inputs[0].is_cuda:
                return on_gpu(program, items, channels, inputs, indices, outputs)
            indices = indices[: len(program.index_widths)]
            return cpu.launch(program, items, channels, inputs, indices, outputs)

        def start(one: gpu.Launch) -> None:
            self.kernels[one.function] = one
            named = zip(one.function.arg_names, one.arguments, strict=True)
            # Tails are few, and most of their room stays untouched.
            touched = [x for name, x in named if not name.startswith("tail")]
            self.note("ours", [] if "shares" in one.function.arg_names else touched)

        with (
            patch.multiple(gpu, serves=lambda tensor: True, launch=launch),
            patch.object(gpu.Launch, "start", start),
            patch.object(groups, "is_traced", lambda: False),
            patch("torch.cuda.device_of", nullcontext),
        ):
            yield


class _Shadow(TorchDispatchMode):
    def __init__(self, fake: FakeCuda) -> None:
        super().__init__()
        self._device = fake

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        fake = self._device
        if func.overloadpacket is aten.lift_fresh:
            fake.waits += ["a copy from the host"] * bool(args[0].ndim)
        elif func.namespace in ("aten", "forcebench") and not func.is_view:
            try:
                with _device_guard():
                    twins, options = faked((args, kwargs or {}), fake._fake)
                    with fake._fake, _Tally(fake):
                        func(*twins, **options)
            except absent_gpu.NEEDS_VALUES:
                fake.waits.append(str(func))
                fake.note("other", args)
        return func(*args, **(kwargs or {}))


class _Tally(TorchDispatchMode):
    def __init__(self, fake: FakeCuda) -> None:
        super().__init__()
        self._device = fake

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in BODIES:
            with self:
                return BODIES[func](*args)
        result, packet = func(*args, **(kwargs or {})), func.overloadpacket
        if func.namespace == "aten" and not (func.is_view or packet in absent_gpu.LAUNCH_NOTHING):
            self._device.note("products" if packet in _PRODUCTS else "other", (args, result))
        if packet in (aten.index_put, aten.index_put_):  # which counts the entries of a mask
            masks = [x for x in args[1] if x is not None and x.dtype == torch.bool]
            self._device.waits += [str(func)] * bool(masks)
        return result


class _Reads(TorchFunctionMode):
    """These read a CPU tensor's memory without any op."""

    def __init__(self, fake: FakeCuda) -> None:
        super().__init__()
        self._device = fake

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__array__):
            self._device.waits.append(func.__name__)
        return func(*args, **(kwargs or {}))


@contextmanager
def _device_guard() -> Iterator[None]:
    """Only for a while, or autograd would start a thread for each pretended device."""
    pretend = (lambda on: None) if torch.version.cuda else _guard_library().pretend
    pretend(True)
    try:
        yield
    finally:
        pretend(False)


@cache
def _guard_library() -> ctypes.CDLL:
    folder = Path(torch.__file__).parent

    def write(path: Path) -> None:
        command = [*compiler(), "-std=c++20", "-shared", "-fPIC", f"-I{folder / 'include'}"]
        command += ["-x", "c++", "-", f"-L{folder / 'lib'}", "-lc10", "-o", str(path)]
        subprocess.run(command, input=absent_gpu.DEVICE_GUARD, text=True, check=True)

    key = digest([absent_gpu.DEVICE_GUARD, toolchain(), torch.__version__])
    return ctypes.CDLL(str(cached_file(f"kernels/{key}.so", write)))
