"""What Linux says of a process."""

from pathlib import Path


def status(name: str, pid: int | str = "self") -> int:
    """A count such as Threads, or kibibytes such as VmRSS."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{name}:")[2].split()[0])
