"""A name for this kind of machine."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

_ASK_TORCH = "import torch; print(torch.cuda.get_device_name(0))"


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
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*:(.*)", info.read_text() if info.exists() else "")
    return found[1].strip() if found else None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
