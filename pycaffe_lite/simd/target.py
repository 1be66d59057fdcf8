"""The CPU that code is generated for."""

import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm

_WIDE_ADD = """
define void @add(ptr %p) {
  %v = load <16 x float>, ptr %p
  %sum = fadd <16 x float> %v, %v
  store <16 x float> %sum, ptr %p
  ret void
}"""


class Target(NamedTuple):
    cpu: str
    features: str
    lanes: int  # 32-bit words in a vector.
    registers: int
    splits_vectors: bool = False  # Whether a 512-bit instruction runs as two of 256 bits.


@functools.cache
def machine(cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.Target.from_triple(llvm.get_process_triple())
    return triple.create_target_machine(cpu=cpu, features=features, opt=2, jit=True)


def is_x86() -> bool:
    return llvm.get_process_triple().startswith("x86")


@functools.cache
def host() -> Target:
    """This CPU, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
    named = os.environ.get("NUMBA_CPU_NAME")
    cpu = named or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if named else llvm.get_host_cpu_features().flatten())
    # A CPU's name implies features, so ask LLVM which registers it would use.
    assembly = machine(cpu, features).emit_assembly(llvm.parse_assembly(_WIDE_ADD))
    lanes = 16 if "%zmm" in assembly else 8 if "%ymm" in assembly else 4
    return Target(cpu, features, lanes, 16 if is_x86() and lanes < 16 else 32, cpu == "znver4")
