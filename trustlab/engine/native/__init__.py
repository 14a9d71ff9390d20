"""Kernels in C, compiled once for the machine's vector instructions."""
