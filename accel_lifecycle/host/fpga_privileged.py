"""What privsep runs as root for cyborg-agent, which programs FPGAs."""

from oslo_privsep import capabilities, priv_context

from accel_lifecycle.host import fpga_tools

context = priv_context.PrivContext(
    'accel_lifecycle',
    cfg_section='accel_lifecycle_fpga_privsep',
    pypath=f'{__name__}.context',
    capabilities=[
        capabilities.CAP_DAC_OVERRIDE,
        capabilities.CAP_SYS_ADMIN,
        capabilities.CAP_SYS_PTRACE,
    ],
)


@context.entrypoint
def holders(address: str) -> list[str]:
    return fpga_tools.holders('/sys', address)


@context.entrypoint
def program(tool: str, address: str, image: str, timeout: float) -> tuple[int, str]:
    return fpga_tools.program(tool, address, image, timeout)
