"""`target.instruction_set`, as the variables that each library reads once, when it is loaded."""

import platform
import re
from pathlib import Path
from typing import NamedTuple

from forcebench.errors import Unavailable


class _Names(NamedTuple):
    aten: str  # which Inductor follows too
    march: str
    mkl: str
    onednn: str
    cpu_flags: str


_SETS = {
    "avx512": _Names("avx512", "x86-64-v4", "AVX512", "AVX512_CORE", "avx512bw avx512dq avx512vl"),
    "avx2": _Names("avx2", "x86-64-v3", "AVX2", "AVX2", "avx2 fma"),
    "none": _Names("default", "x86-64", "SSE4_2", "SSE41", ""),
}
NAMES = tuple(_SETS)


def variables(name: str | None) -> dict[str, str]:
    if name is None:
        return {}
    names, info = _SETS[name], Path("/proc/cpuinfo")
    if platform.machine() != "x86_64" or not info.exists():
        raise Unavailable("an instruction set can be chosen only on x86-64 Linux")
    if not set(names.cpu_flags.split()) <= set(re.findall(r"\w+", info.read_text())):
        raise Unavailable(f"this processor lacks the instruction set {name}")
    return {
        "ATEN_CPU_CAPABILITY": names.aten,
        "TORCHINDUCTOR_CPP_MARCH": names.march,
        "FORCEBENCH_CXXFLAGS": f"-march={names.march}",
        "MKL_ENABLE_INSTRUCTIONS": names.mkl,
        "ONEDNN_MAX_CPU_ISA": names.onednn,
    }
