"""Pretrains an instruction encoder for LLVM's register allocator."""

__version__ = "0.5.0"
