"""Events on one node: the envelope, its lineage, the bus that orders them and the windows that retain them."""
