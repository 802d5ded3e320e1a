"""A pytest plug-in: nbval's kernels need no TCP port, which another worker's ranks could take."""

import nbval.kernel
from jupyter_client.manager import KernelManager

from shardlab.self_marking.clean_kernel import kernel_address


def pytest_configure():
    nbval.kernel.KernelManager = lambda **options: KernelManager(**options, **kernel_address())
