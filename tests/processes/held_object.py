"""An object for a child process to hold."""

import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from rltrain.errors import UsageError


class Held:
    def __init__(self, folder):
        self.folder = Path(folder)

    def echo(self, value):
        print("a remark")
        return value

    def warn(self, text):
        logging.basicConfig()
        logging.getLogger("rltrain.held").warning(text)

    def press_ctrl_break(self):
        signal.raise_signal(signal.SIGBREAK)

    def refuse(self):
        raise UsageError("no")

    def divide(self, number):
        return 1 / number

    def start_program(self):
        command = [sys.executable, "-c", "import time; time.sleep(600)"]
        return subprocess.Popen(command, close_fds=False).pid

    def hang(self):
        (self.folder / "hanging").touch()
        time.sleep(600)

    def exit(self):
        os._exit(3)

    def close(self):
        (self.folder / "closed").touch()
