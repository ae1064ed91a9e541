"""Checking names that become folders: they must be valid everywhere, and stay in the results."""

import re

MAX_NAME_BYTES = 200  # file systems allow 255, and checkpoints add a step count and a suffix

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]')
_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\..*)?", re.I)


def check_folder_name(name: str) -> str | None:
    """Say why `name` cannot name one folder, if it cannot."""
    if not name:
        return "a folder's name cannot be empty"
    if name in (".", ".."):
        return f"{name!r} would lead out of its own folder"
    if found := _FORBIDDEN.search(name):
        return f"{name!r} names a folder, so it cannot hold {found[0]!r}"
    if name.endswith((".", " ")):
        return f"{name!r} names a folder, and on Windows none can end with a dot or a space"
    if _DEVICE.fullmatch(name):
        return f"{name!r} names a folder, and Windows keeps that name for a device"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"a folder's name can be at most {MAX_NAME_BYTES} bytes long"
    return None


def check_run_id(run_id: str) -> str | None:
    """Say why a run id cannot be used, if it cannot. It may hold subfolders, as in `sweeps/a`."""
    if run_id.startswith(("/", "\\")):
        return f"{run_id!r} would lead outside the results folder; results_dir moves that folder"
    parts = re.split(r"[/\\]", run_id.rstrip("/\\"))
    return next(filter(None, map(check_folder_name, parts)), None)
