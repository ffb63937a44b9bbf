"""Counts sm_75 SASS instructions for each weight. `make sass` runs it; it needs cuobjdump.

Usage: python3 tools/count_sass.py STUDY.cubin MODULE.cubin...
"""

import re
import subprocess
import sys
from pathlib import Path

INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(.*?);", re.MULTILINE)
# The weights that one of a kernel's HMMA or FFMA instructions stands for, in each lane.
KERNELS = {
    "simt_1": ("FFMA", 1.0),
    "decode_8": ("HMMA", 4.0),
    "decode_16": ("HMMA", 2.0),
    "prefill": ("HMMA", 0.25),
}

Code = list[tuple[int, str]]


def disassemble(cubin: str, kernel: str) -> Code:
    command = ["cuobjdump", "-sass", "-fun", kernel, cubin]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [(int(address, 16), body) for address, body in INSTRUCTION.findall(text)]


def count(code: Code, opcode: str) -> int:
    return sum(body.startswith(opcode) for _, body in code)


def main_loop(code: Code, opcode: str) -> Code:
    """The shortest loop that holds most of those instructions."""
    loops = [
        [line for line in code if int(target[1], 16) <= line[0] <= address]
        for address, body in code
        if (target := re.match(r"BRA.* 0x([0-9a-f]+)", body))
    ]
    return min(
        (loop for loop in loops if 2 * count(loop, opcode) > count(code, opcode)),
        key=len,
    )


def straight_length(code: Code) -> int:
    return next(i for i, (_, body) in enumerate(code) if body.startswith("EXIT"))


def main(study: str, modules: list[str]) -> None:
    print("counted: instructions to decode a word of 8 INT4 codes")
    shared = straight_length(disassemble(study, "copy"))
    for kernel in ("lop3_signed", "lop3_unsigned", "bfe_cvt"):
        print(f"  {kernel:14}{straight_length(disassemble(study, kernel)) - shared:4}")
    print(
        "counted: main-loop instructions for each of a lane's weights, the products included"
    )
    print(f"  {'':14}" + "".join(f"{kernel:>11}" for kernel in KERNELS))
    for module in modules:
        row = f"  {Path(module).stem:14}"
        for kernel, (opcode, weights) in KERNELS.items():
            loop = main_loop(disassemble(module, f"matmul_{kernel}"), opcode)
            # CS2R only clears registers on the way out.
            row += f"{(len(loop) - count(loop, 'CS2R')) / (count(loop, opcode) * weights):11.2f}"
        print(row)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1], sys.argv[2:])
    except FileNotFoundError as missing:
        sys.exit(f"{missing.filename} is not installed; it comes with the CUDA toolkit")
