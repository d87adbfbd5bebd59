"""Loads what only workers need. The fork server imports this while the client starts up."""

from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys

from dpu.version import code_version

code_version()
rtsys.initialize(cpu_target.target_context)
