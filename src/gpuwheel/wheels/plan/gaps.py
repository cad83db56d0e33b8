"""Finds what a plan ships without testing it, and the GPUs that get no code for their own architecture."""

from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.vendors import vendor_of_gpu
from gpuwheel.wheels.plan.cells import DeviceCode, Plan


def older_code(code: DeviceCode) -> dict[Gpu, Target]:
    """Return the promised GPUs that run the code of an older architecture, each with the target that it runs."""
    older = {}
    for gpu in code.gpus:
        usable = [target for target in code.cuda_targets if target.runs_on(gpu.capability)]
        # The driver compiles PTX only if no machine code fits.
        machine_code = [target for target in usable if target.kind == "sm"]
        chosen = max(machine_code or usable, default=None)
        if chosen and chosen.is_older_than(gpu.capability):
            older[gpu] = chosen
    return older


def untested_gpus(plan: Plan) -> list[Gpu]:
    """Return the promised GPUs whose architecture no test runs on."""
    tested = {test.environment.gpu.architecture for test in plan.tests if test.environment.gpu}
    return [gpu for gpu in _served_gpus(plan) if gpu.architecture not in tested]


def untested_warp_widths(plan: Plan) -> list[str]:
    """Describe each warp width that the wheels have code for, and that no test runs on.

    Each vendor's code is compiled separately, so a test on one vendor's 32 lanes says nothing of another's.
    """
    tested = {_describe_warp(test.environment.gpu) for test in plan.tests if test.environment.gpu}
    shipped = dict.fromkeys(map(_describe_warp, _served_gpus(plan)))
    return [warp for warp in shipped if warp and warp not in tested]


def _served_gpus(plan: Plan) -> list[Gpu]:
    """Return the GPUs that any of the plan's wheels serves, without repeats."""
    gpus: list[Gpu] = []
    for wheel in plan.wheels:
        gpus += wheel.gpus
    return list(dict.fromkeys(gpus))


def _describe_warp(gpu: Gpu) -> str:
    """Return a text such as `32 lanes on NVIDIA`, or "" if the GPU has no known warp width."""
    width = vendor_of_gpu(gpu).warp_width(gpu.architecture)
    if not width:
        return ""
    return f"{width} lanes on {catalogue().vendors[gpu.vendor].title}"


def untested_builds(plan: Plan) -> list[str]:
    """Return the ids of the cells with device code that no GPU test runs."""
    tested = set()
    for test in plan.tests:
        if test.environment.gpu:
            tested.add((test.build.id, test.environment.toolkit))
    untested = []
    for wheel in plan.wheels:
        for cell in (wheel, *wheel.libraries, *wheel.parts):
            if cell.code and (wheel.id, cell.toolkit) not in tested:
                untested.append(cell.id)
    return untested
