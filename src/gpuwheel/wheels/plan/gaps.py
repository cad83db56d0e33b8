"""What a plan ships without testing it, and the GPUs that do not get code of their own."""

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
    promised = dict.fromkeys(gpu for cell in plan.wheels for gpu in cell.gpus)
    return [gpu for gpu in promised if gpu.architecture not in tested]


def untested_warp_widths(plan: Plan) -> list[str]:
    """Each vendor's code is compiled apart, so a test on one vendor's 32 lanes says nothing of another's."""
    tested = {_warp(test.environment.gpu) for test in plan.tests if test.environment.gpu}
    shipped = dict.fromkeys(_warp(gpu) for cell in plan.wheels for gpu in cell.gpus)
    return [warp for warp in shipped if warp and warp not in tested]


def _warp(gpu: Gpu) -> str:
    width = vendor_of_gpu(gpu).warp_width(gpu.architecture)
    return f"{width} lanes on {catalogue().vendors[gpu.vendor].title}" if width else ""


def untested_builds(plan: Plan) -> list[str]:
    """Return the cells with device code that no GPU test runs."""
    tested = {(test.build.id, test.environment.toolkit) for test in plan.tests if test.environment.gpu}
    with_code = (
        (wheel, cell) for wheel in plan.wheels for cell in (wheel, *wheel.libraries, *wheel.parts) if cell.code
    )
    return [cell.id for wheel, cell in with_code if (wheel.id, cell.toolkit) not in tested]
