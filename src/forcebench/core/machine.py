"""A name for this kind of machine."""

import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path


@cache
def gpu_label() -> str:
    """The first visible GPU as the end of a machine label, such as `-nvidia-a100-pcie-40gb`."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=name", "--format=csv,noheader"]
    try:
        name = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
    return "".join(f"-{word}" for word in re.findall(r"[a-z0-9]+", name.lower()))


def machine_label() -> str:
    """The processor and its usable cores, such as `intel-xeon-gold-6338-2-cores`."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*:(.*)", info.read_text() if info.exists() else "")
    name = found[1].lower() if found else platform.machine().lower()
    name = re.sub(r"\((r|tm)\)|@.*|\b(cpu|processor)\b|\d+-core", " ", name)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return "-".join([*re.findall(r"[a-z0-9]+", name), f"{cores}-cores"])
