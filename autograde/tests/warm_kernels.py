"""A pytest plug-in: nbval's kernels are forked from a process that has imported torch already.

A cold kernel and its rank server each spend seconds on that, which is a third of what the notebooks
cost. The first page still gets a cold one, and so does any run without `-p warm_kernels`.
"""

import multiprocessing
import os
import sys
from unittest import mock

import pytest

COLD = "00-start-here.ipynb"
LAUNCHER = "jupyter_client.provisioning.local_provisioner.launch_kernel"
WARMING = "SHARDLAB_WARM_KERNELS"

if WARMING in os.environ:  # this is the fork server, which can only be told what to import
    from shardlab.ranks.server import preload

    preload()


def run_kernel(arguments, environment, folder, in_own_session):
    from shardlab.ranks.starter import fork_server

    os.setsid()
    in_own_session.send(True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    fork_server()
    os.environ.clear()
    os.environ.update(environment, JPY_PARENT_PID=str(os.getppid()))
    os.chdir(folder)

    from ipykernel.kernelapp import IPKernelApp

    IPKernelApp.launch_instance(arguments)


class ForkedKernel:
    """As much of `Popen` as jupyter_client uses."""

    stdin = stdout = stderr = None

    def __init__(self, command, env, cwd, **_):
        from shardlab.ranks.environment import rank_environment

        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        ours, theirs = context.Pipe()
        arguments = command[command.index("ipykernel_launcher") + 1 :]
        self._process = context.Process(target=run_kernel, args=(arguments, env, cwd, theirs))
        here = os.pathsep.join([os.path.dirname(__file__), os.environ["PYTHONPATH"]])
        with mock.patch.dict(os.environ, rank_environment("cpu"), PYTHONPATH=here, **{WARMING: ""}):
            self._process.start()
        ours.recv()  # or jupyter_client would take our process group for the kernel's
        self.pid, self.kill = self._process.pid, self._process.kill

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if sys.platform != "linux" or item.path.suffix != ".ipynb" or item.path.name == COLD:
        return (yield)
    with mock.patch(LAUNCHER, ForkedKernel):
        return (yield)
