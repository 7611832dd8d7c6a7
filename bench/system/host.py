"""Asks the operating system and the GPU's driver about the host and its processes."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path


def _field(path: str, name: str) -> str | None:
    try:
        match = re.search(rf"^{name}\s*:\s*(.*)", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return None
    return match[1] if match else None


def _nvidia_smi(query: str) -> list[str] | None:
    try:
        command = ["nvidia-smi", query, "--format=csv,noheader"]
        return subprocess.check_output(command, text=True).splitlines()
    except (OSError, subprocess.CalledProcessError):
        return None


def cores() -> int:
    return len(os.sched_getaffinity(0))


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def huge_page_bytes() -> tuple[int, int]:
    """Returns the memory that is set aside as huge pages, and the part that nobody has claimed."""
    total, free, claimed, kilobytes = (
        int((_field("/proc/meminfo", name) or "0").split()[0])
        for name in ("HugePages_Total", "HugePages_Free", "HugePages_Rsvd", "Hugepagesize")
    )
    return total * kilobytes * 1024, (free - claimed) * kilobytes * 1024


def free_shared_memory_bytes() -> int:
    try:
        return shutil.disk_usage("/dev/shm").free
    except OSError:
        return 0


def is_in_memory(path: Path) -> bool:
    file_system = subprocess.check_output(["stat", "-f", "-c", "%T", path], text=True).strip()
    return file_system in ("tmpfs", "ramfs")


def describe() -> dict[str, object]:
    return {
        "cpu": _field("/proc/cpuinfo", "model name"),
        "cores": cores(),
        "memory_bytes": memory_bytes(),
        "huge_pages_reserved": int(_field("/proc/meminfo", "HugePages_Total") or 0),
        "gpus": _nvidia_smi("--query-gpu=name,driver_version"),
    }


def gpu_processes() -> int | None:
    """Counts the processes of all users that have a CUDA context."""
    lines = _nvidia_smi("--query-compute-apps=pid")
    return None if lines is None else len(lines)


def private_bytes(pid: int) -> int | None:
    """Returns a process's RssAnon, which leaves out shared buffers and mapped libraries."""
    kilobytes = _field(f"/proc/{pid}/status", "RssAnon")
    return int(kilobytes.split()[0]) * 1024 if kilobytes else None


def peak_private_bytes(pid: int, action: Callable[[], object]) -> int | None:
    """Runs `action`, and returns the process's largest RssAnon, sampled every 5 ms."""
    samples = [private_bytes(pid)]
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.005):
            samples.append(private_bytes(pid))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        action()
    finally:
        done.set()
        thread.join()
    return max(filter(None, samples), default=None)
