"""The search over a node's storage: the real node, with its history and a consumer, on a disk that can fail.

The feed core is a pure function, so its search can copy any state. A node is not, so this search copies only
what outlives a process, and runs each process again for every sequence of choices that it can meet.

checks.py   what has been observed on one path, and the guarantees
process.py  one process of the node, with its peer and its disk
search.py   the search over processes and choices
"""
