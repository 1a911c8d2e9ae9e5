"""Each module measures one topic through the interfaces that users call. See `harness.py`."""
