"""Builds libt4twin and the t4 command with make, and puts them inside the package."""

import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithMake(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            goal = ["all"]
        else:
            goal = [
                "install-runtime",
                f"PREFIX={Path(self.build_lib, 't4twin/native')}",
            ]
        if subprocess.run(["make", *goal], check=False).returncode:
            raise SystemExit(
                "t4twin's C library did not build. On Debian or Ubuntu it needs:\n"
                "  apt-get install make gcc libjansson-dev libzstd-dev liblz4-dev\n"
                "and either nvcc or clang."
            )


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    cmdclass={"build_py": BuildWithMake, "bdist_wheel": WheelForAnyPython},
    distclass=NativeDistribution,
)
