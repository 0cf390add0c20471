"""Kernels as the text of LLVM IR."""

from ulna.loops.llvm.modules import Function, blank, module
from ulna.loops.llvm.renderer import render

__all__ = ["Function", "blank", "module", "render"]
