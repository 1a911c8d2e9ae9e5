"""The short form of the benchmark `crashes`."""

from benchmarks.crashes import run_crash_rounds


def test_killing_publisher_and_follower_loses_and_repeats_nothing():
    outcome = run_crash_rounds(2)
    assert outcome.acknowledged_count > 0
    assert set(outcome.fault_counts.values()) == {0}, outcome.fault_counts
