"""Builds the Go programs of tests/workloads."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from .machine import BUILD, Argument, run

SOURCES = BUILD.parent / "tests/workloads"


@dataclass(frozen=True)
class Go:
    program: Argument
    cache: Path

    def run(self, *arguments: Argument, arch: str = "") -> str:
        """Returns the output and the compiler's remarks."""
        result = run("env", f"GOCACHE={self.cache}", "GOTOOLCHAIN=local", "GOTELEMETRY=off", "GOFLAGS=", "CC=gcc",
                     f"GOARCH={arch}", f"CGO_ENABLED={int(not arch)}", self.program, *arguments)
        return result.stdout + result.stderr

    def build(self, source: str, output: Path, *flags: str, with_c: bool = False, arch: str = "") -> str:
        """A program with C is linked by the system's linker."""
        files = [shutil.copy(SOURCES / source, output.parent)]
        if with_c:
            files.append(output.with_name("c.go"))
            files[-1].write_text('package main\nimport "C"\n')
        return self.run("build", "-o", output, *flags, *files, arch=arch)
