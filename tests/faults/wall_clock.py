"""The wall clock of the processes that are started with `environment`. The machine's is never touched."""

import struct
import subprocess
from pathlib import Path


class WallClock:
    def __init__(self, directory):
        self._file, library = directory / "wall_clock", directory / "wall_clock.so"
        self._file.touch()
        self.shift(0)
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, source, "-ldl"], check=True)
        self.environment = {"LD_PRELOAD": str(library), "WALL_CLOCK_FILE": str(self._file)}

    def shift(self, seconds):
        with open(self._file, "r+b") as file:
            file.write(struct.pack("i", seconds))
