"""Runs clang-tidy on the project's translation units, and caches each clean result.

A unit is checked again only if clang-tidy, its configuration, the compile command, or the contents
of a file that the unit includes have changed. Like ccache's, the cache is in the user's cache
folder and holds no path of a checkout, so it serves a fresh clone too. See docs/development.md.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = [ROOT / name for name in ["cli", "examples", "python", "src", "tests"]]
CLANG_TIDY = "clang-tidy-19"
CONFIG = ROOT / ".clang-tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-tidy"

# CMake's unity units end in .cxx. They include .cpp files on purpose, so findings in them are
# dropped, while bugprone-suspicious-include stays on for the project's own files.
LINE_FILTER = json.dumps([{"name": ".cpp"}, {"name": ".hpp"}])
# The checks that look only at the main file, and so find nothing in a unity unit.
MAIN_FILE_CHECKS = "misc-unused-alias-decls"
# How the compiler's -H reports an included file.
INCLUDED = re.compile(r"^\.+ (.+)\n", re.MULTILINE)


@dataclass
class Unit:
    file: Path
    folder: Path
    flags: list[str]

    def sources(self) -> list[Path]:
        if self.file.parent.name != "Unity":
            return [self.file]
        names = re.findall(r'^#include "(.+)"', self.file.read_text(), re.MULTILINE)
        return [self.file.parent / name for name in names]


def project_units(build: Path) -> Iterator[Unit]:
    """The compile commands, without those of generated and third-party code."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        # CMake ends each command with `-o OBJECT -c SOURCE`.
        unit = Unit(Path(entry["file"]), Path(entry["directory"]), words[1 : words.index("-o")])
        if any(x.resolve().is_relative_to(folder) for x in unit.sources() for folder in FOLDERS):
            yield unit


def digest(data: bytes) -> str:
    """The same in every checkout, although commands and unity units hold absolute paths."""
    return hashlib.sha256(data.replace(bytes(ROOT), b"")).hexdigest()


def file_digest(name: str) -> str | None:
    return digest((ROOT / name).read_bytes()) if (ROOT / name).exists() else None


class Checker:
    """The cache has one file for each command. It lists the digests of what the command read."""

    def __init__(self, options: list[str]) -> None:
        self.command = [CLANG_TIDY, "--quiet", f"--config-file={CONFIG}", *options]
        about = subprocess.check_output([CLANG_TIDY, "--version"], text=True)
        self.version = [line for line in about.splitlines() if "version" in line]
        CACHE.mkdir(parents=True, exist_ok=True)

    def passes(self, unit: Unit) -> bool:
        command = [*self.command, str(unit.file), "--", *unit.flags, "-H"]
        record = CACHE / digest(repr([self.version, command]).encode())
        if record.exists():
            digests = json.loads(record.read_text())
            if all(file_digest(name) == known for name, known in digests.items()):
                return True

        start = time.time()
        result = subprocess.run(command, cwd=unit.folder, capture_output=True, text=True)
        print(f"{time.time() - start:5.0f} s  {os.path.relpath(unit.file, ROOT)}", flush=True)
        if result.returncode != 0:
            print(result.stdout + INCLUDED.sub("", result.stderr), flush=True)
            return False

        files = [CONFIG, unit.file, *(unit.folder / x for x in INCLUDED.findall(result.stderr))]
        names = [str(file).removeprefix(f"{ROOT}/") for file in files]
        digests = {name: file_digest(name) for name in names}
        # A file that was edited during the run may differ from the one that was checked.
        if all(file.stat().st_mtime < start for file in files):
            partial = record.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(digests))
            partial.replace(record)
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="check only the units of these sources")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="CMake's build folder")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--each-file",
        action="store_true",
        help=f"parse each source on its own, to find missing includes and run {MAIN_FILE_CHECKS}",
    )
    arguments = parser.parse_args()

    units = list(project_units(arguments.build))
    options = [f"--line-filter={LINE_FILTER}"]
    if arguments.each_file:
        units = [Unit(x, unit.folder, unit.flags) for unit in units for x in unit.sources()]
        options.append(f"--checks=-*,{MAIN_FILE_CHECKS}")
    if paths := [path.resolve() for path in arguments.paths]:
        units = [
            unit
            for unit in units
            if any(x.resolve().is_relative_to(path) for x in unit.sources() for path in paths)
        ]
    if not units:
        sys.exit("tidy: no translation unit to check")
    # The largest go first, so that no job is left running alone for long.
    units.sort(key=lambda unit: -sum(x.stat().st_size for x in unit.sources()))

    checker = Checker(options)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(checker.passes, units)).count(False)
    print(f"tidy: {failures} of {len(units)} translation units failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
