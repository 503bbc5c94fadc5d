"""Compile the Cython modules of src/mixlake/kernels/ whenever a wheel or an editable install is built."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = Path("mixlake", "kernels")
NO_COMPILER = (
    "mixlake needs a C compiler to install from source, and found no `{}`. Install one, with "
    "`apt install build-essential python3-dev`, `dnf install gcc python3-devel` or `xcode-select --install`."
)


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))[0]
        if not shutil.which(compiler):
            sys.exit(NO_COMPILER.format(compiler))
        # The compiler works on a copy, so that two builds of one checkout cannot disturb each other.
        self._scratch = tempfile.TemporaryDirectory()
        sources = Path(self.root, "src", KERNELS)
        copy = shutil.copytree(sources, Path(self._scratch.name, KERNELS), ignore=shutil.ignore_patterns("*.so"))
        (copy.parent / "__init__.py").touch()
        modules = [str(path.relative_to(self._scratch.name)) for path in sorted(copy.glob("*.pyx"))]
        command = [sys.executable, "-m", "Cython.Build.Cythonize", "--inplace", "--quiet", *modules]
        subprocess.run(command, cwd=self._scratch.name, check=True)
        for library in copy.glob("*.so"):
            if version == "editable":
                (sources / library.name).unlink(missing_ok=True)  # a running process may have it mapped
                shutil.copy(library, sources)
            else:
                build_data["force_include"][str(library)] = str(KERNELS / library.name)
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
