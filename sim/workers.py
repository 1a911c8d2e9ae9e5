"""Worker processes that end with their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from multiprocessing.process import BaseProcess

_start_semaphore: AbstractContextManager[object] = nullcontext()


@contextmanager
def open_pool(job_count: int, preloaded_module: str) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose workers share one import of `preloaded_module`. Runs in progress end with the block."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([preloaded_module])
    start_semaphore = context.Semaphore(os.process_cpu_count() or 1)
    pool = ProcessPoolExecutor(job_count, context, _initialize_worker, (start_semaphore,))
    try:
        yield pool
    finally:
        pool.terminate_workers()  # On SIGTERM, a run stops its nodes and removes its files.


def get_start_semaphore() -> AbstractContextManager[object]:
    """Return the pool's semaphore, to hold while starting processes. Outside a worker it never blocks.

    It admits one worker per core. With more, the starts delay each other until the nodes time out.
    """
    return _start_semaphore


def _initialize_worker(start_semaphore: AbstractContextManager[object]) -> None:
    global _start_semaphore
    _start_semaphore = start_semaphore
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # only the parent handles Ctrl-C
    terminate_with_parent()


def terminate_with_parent() -> None:
    """In a worker, send SIGTERM to this process when its parent exits. It would otherwise wait for jobs forever."""

    def wait_for_parent(parent: BaseProcess) -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=wait_for_parent, args=(parent,), daemon=True).start()
