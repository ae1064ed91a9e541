"""Writing frames to a GIF or an MP4. They stream through ffmpeg, so none are kept in memory."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from rltrain.errors import RunError, UsageError
from rltrain.outputs.files import replacing
from rltrain.processes.guard import OUT_OF_REACH_OF_CTRL_C

ENCODINGS = {
    # Browsers slow down a GIF of over 50 frames a second. A palette for the whole video would
    # hold every frame back until the last, so each has its own. Those cannot be compared to
    # find what has changed, so `gifflags` has whole frames written.
    ".gif": "-f gif -gifflags 0 -vf fps={at_most_50},split[a][b];"
    "[a]palettegen=stats_mode=single:reserve_transparent=0[p];[b][p]paletteuse=new=1:dither=none",
    # What every player takes: H.264 in 4:2:0, whose sides must be even.
    ".mp4": "-f mp4 -vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast "
    "-pix_fmt yuv420p -movflags +faststart",
}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in ENCODINGS:
        raise UsageError(f"--video {path}: the name must end in {' or '.join(ENCODINGS)}.")
    if path.is_dir():
        raise UsageError(f"--video {path}: that is a folder. Name a file.")
    if not path.parent.is_dir():
        raise UsageError(f"--video {path}: there is no folder {path.parent}.")
    if find_spec("imageio_ffmpeg") is None:
        raise UsageError('--video needs imageio-ffmpeg. Run: pip install "rltrain[video]"')
    from imageio_ffmpeg import get_ffmpeg_exe

    try:
        get_ffmpeg_exe()
    except RuntimeError as error:  # its wheels for some systems come without the program
        raise UsageError(f"--video: {error}") from None


@contextmanager
def writing_video(path: Path, frames_per_second: float) -> Iterator[Callable[[Image.Image], None]]:
    """Yield a function that adds a frame. The video appears at `path` only once it is complete."""
    with replacing(path) as file, ExitStack() as stack:
        encoder, size = None, (0, 0)

        def add(frame: Image.Image) -> None:
            nonlocal encoder, size
            if encoder is None:
                size = frame.size
                encoder = stack.enter_context(_encoding(path, file.name, size, frames_per_second))
            encoder(frame.resize(size).tobytes())

        yield add


@contextmanager
def _encoding(
    path: Path, partial: str, size: tuple[int, int], frames_per_second: float
) -> Iterator[Callable[[bytes], object]]:
    """Run ffmpeg, and yield a function that sends it a frame.

    imageio's own writer is not used: it ignores ffmpeg's exit status, and so a full disk.
    """
    from imageio_ffmpeg import get_ffmpeg_exe

    source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {frames_per_second} -i -"
    encoding = ENCODINGS[path.suffix.lower()].format(at_most_50=min(frames_per_second, 50))
    with tempfile.TemporaryFile() as messages:  # a pipe that nobody reads could fill, and block
        ffmpeg = subprocess.Popen(
            [get_ffmpeg_exe(), *f"-y -v error {source} {encoding}".split(), f"file:{partial}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=messages,
            **OUT_OF_REACH_OF_CTRL_C,  # which is for the evaluation to handle
        )
        assert ffmpeg.stdin
        try:
            yield ffmpeg.stdin.write
        finally:
            with suppress(OSError):  # ffmpeg has ended, and its status tells why
                ffmpeg.stdin.close()
            if ffmpeg.wait():
                messages.seek(0)
                said = messages.read().decode(errors="replace").strip() or "nothing"
                raise RunError(
                    f"ffmpeg could not write {path}. Check that the disk has room. It said: {said}"
                )
