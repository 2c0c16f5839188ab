"""A name for this kind of machine, and what its processor really is."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from forcebench.core.cache import digest

_ASK_TORCH = "import torch; print(torch.cuda.get_device_name(0))"
_GENERATION = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
# The other flags come and go with the kernel's version.
_ARITHMETIC = ("sse", "avx", "amx", "fma", "f16c", "bmi", "asimd", "sve", "sme", "bf16", "i8mm")


@cache
def gpu_label() -> str:
    """The first visible GPU as the end of a machine label, such as `-nvidia-a100-pcie-40gb`."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    names = _printed(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"])
    if len(names) > 1:  # CUDA puts the fastest card first, and nvidia-smi goes by the bus
        names = _printed([sys.executable, "-c", _ASK_TORCH])
    return "".join(f"-{word}" for word in re.findall(r"[a-z0-9]+", " ".join(names).lower()))


def _printed(command: list[str]) -> set[str]:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return set()
    return set(done.stdout.strip().splitlines())


def machine_label() -> str:
    """The processor and its usable cores, such as `intel-xeon-gold-6338-2-cores`."""
    name = (processor_name() or platform.machine()).lower()
    name = re.sub(r"\((r|tm)\)|@.*|\b(cpu|processor)\b|\d+-core", " ", name)
    return "-".join([*re.findall(r"[a-z0-9]+", name), f"{usable_cores()}-cores"])


def processor_name() -> str | None:
    return _cpu_table().get("model name")


def processor() -> str:
    """Its generation and a hash of its instructions. Virtual machines give many the same name."""
    table = _cpu_table()
    flags = table.get("flags", table.get("Features", "")).split()
    instructions = digest(sorted(flag for flag in flags if flag.startswith(_ARITHMETIC)))[:8]
    generation = [table[key] for key in _GENERATION if key in table] or [platform.machine()]
    return "-".join([*generation, instructions])


def _cpu_table() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    entries = (line.partition(":") for line in reversed(lines))  # so that the first core counts
    return {key.strip(): value.strip() for key, _, value in entries}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
