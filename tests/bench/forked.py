"""For the loads in Python: processes that start together."""
import multiprocessing
import sys


def in_processes(count, work):
    """What work(rank) returns in each, which must be small."""
    def child(rank):
        barrier.wait()
        results.put(work(rank))

    forking = multiprocessing.get_context("fork")
    barrier, results = forking.Barrier(count), forking.SimpleQueue()
    children = [forking.Process(target=child, args=[rank]) for rank in range(count)]
    for each in children:
        each.start()
    for each in children:
        each.join()
    if any(each.exitcode for each in children):
        sys.exit(f"the readers ended with {[each.exitcode for each in children]}")
    return [results.get() for _ in children]
