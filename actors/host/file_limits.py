"""Raises the process's limit on open file descriptors."""

import resource

from feedmesh.actors.readers import MAX_STREAMS

# Enough for `MAX_STREAMS` streams, other requests, and the pipes of running agents. The default soft limit
# is usually 1,024.
_TARGET_FILE_LIMIT = 2 * MAX_STREAMS


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    new_limit = _TARGET_FILE_LIMIT if hard == resource.RLIM_INFINITY else min(_TARGET_FILE_LIMIT, hard)
    if soft != resource.RLIM_INFINITY and soft < new_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard))
