"""What privsep runs as root for cyborg-agent, which programs FPGAs."""

from accel_lifecycle.host import fpga_tools, privileged

context = privileged.make_context(__name__)


@context.entrypoint
def holders(address: str) -> list[str]:
    return fpga_tools.holders('/sys', address)


@context.entrypoint
def program(tool: str, address: str, image: str, timeout: float) -> tuple[int, str]:
    return fpga_tools.program(tool, address, image, timeout)
