"""The filter that drops frames that a stream repeats."""

from feedmesh.actors.mesh.duplicates import MIN_CACHED_IDS, DuplicateFilter


def test_repeats_within_and_across_batches_are_dropped_and_items_without_id_are_kept():
    duplicate_filter = DuplicateFilter()
    batches = [["a", None], ["b", "b", None, None], ["a"], [None]]
    results = [duplicate_filter.drop_duplicates(batch, lambda item: item) for batch in batches]
    assert results == [["a", None], ["b", None, None], [], [None]]


def test_cache_keeps_recent_ids_and_evicts_old_ones():
    duplicate_filter = DuplicateFilter()
    count = 3 * MIN_CACHED_IDS
    for number in range(count):
        duplicate_filter.drop_duplicates([number], str)
    assert duplicate_filter.drop_duplicates([0, count - MIN_CACHED_IDS], str) == [0]
