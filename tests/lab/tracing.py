"""Holds or kills a child as it starts, which no polling could do in time, or holds one thread."""
import contextlib
import ctypes
import os
import pathlib
import signal
import time

CONTINUE, DETACH, GET_EVENT_MESSAGE, SEIZE, INTERRUPT = 7, 17, 0x4201, 0x4206, 0x4207
NEXT_CALL, MARK_CALLS = 24, 1
EVENT_FORK, EVENT_EXEC, EVENT_STOP = 1, 4, 128
EPOLL_WAIT = {"x86_64": "232", "aarch64": "22"}
FSTATFS = {"x86_64": "138", "aarch64": "44"}
ANY_TASK = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def ptrace(request, pid, data=0):
    if LIBC.ptrace(request, pid, None, ctypes.c_void_p(data)) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace request {request}")


def is_in_call(thread, numbers):
    call = pathlib.Path(f"/proc/{thread}/syscall").read_text().split()[0]
    return call == numbers[os.uname().machine]


def run_until(pid, wanted):
    while True:
        status = os.waitpid(pid, ANY_TASK)[1]
        assert os.WIFSTOPPED(status)
        event = status >> 16
        if event == wanted:
            return
        ptrace(CONTINUE, pid, 0 if event else os.WSTOPSIG(status))


def next_child(parent):
    """Runs a traced parent to its next fork, and returns the child's id."""
    child = ctypes.c_ulong()
    run_until(parent.pid, EVENT_FORK)
    ptrace(GET_EVENT_MESSAGE, parent.pid, ctypes.addressof(child))
    return child.value


@contextlib.contextmanager
def next_child_held(parent, cause):
    """Calls cause, and yields the first argument of the next program that parent starts."""
    ptrace(SEIZE, parent.pid, 1 << EVENT_FORK | 1 << EVENT_EXEC)
    cause()
    child = next_child(parent)
    ptrace(DETACH, parent.pid)
    run_until(child, EVENT_EXEC)
    try:
        with open(f"/proc/{child}/cmdline") as words:
            yield words.read().split("\0")[1]
    finally:
        ptrace(DETACH, child)


def kill_at_next_fork(parent):
    """Kills parent and its next child, before the child has run."""
    ptrace(SEIZE, parent.pid, 1 << EVENT_FORK)
    for pid in (next_child(parent), parent.pid):
        os.kill(pid, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(pid, ANY_TASK)[1]):
            pass


@contextlib.contextmanager
def main_loop_held(process):
    """Stops the main thread alone, between two turns of its loop, where it holds no lock."""
    ptrace(SEIZE, process.pid)
    try:
        while True:
            ptrace(INTERRUPT, process.pid)
            run_until(process.pid, EVENT_STOP)
            if is_in_call(process.pid, EPOLL_WAIT):
                break
            ptrace(CONTINUE, process.pid)
            time.sleep(0.01)
        yield
    finally:
        ptrace(DETACH, process.pid)


@contextlib.contextmanager
def stepped_by_fstatfs(process):
    """Holds the newest thread. Yields a function that runs it into its next fstatfs, or out."""
    def step():
        while True:
            ptrace(NEXT_CALL, thread)
            assert os.WIFSTOPPED(os.waitpid(thread, ANY_TASK)[1])
            if is_in_call(thread, FSTATFS):
                return

    thread = int(os.listdir(f"/proc/{process.pid}/task")[-1])
    ptrace(SEIZE, thread, MARK_CALLS)
    try:
        ptrace(INTERRUPT, thread)
        run_until(thread, EVENT_STOP)
        yield step
    finally:
        ptrace(DETACH, thread)
