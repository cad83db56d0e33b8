"""The kernel witness: which kernels a wheel holds, and which of them its tests launched."""

from gpuwheel.wheels.formats.demangling import demangle
from gpuwheel.wheels.test.witness.kernels import kernels_of
from gpuwheel.wheels.test.witness.observing import ObservedLaunches, Witness, why_unavailable

__all__ = ["ObservedLaunches", "Witness", "demangle", "kernels_of", "why_unavailable"]
