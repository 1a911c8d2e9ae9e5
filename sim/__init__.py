"""The simulator: runs nodes through a scenario, records a trace, and checks the guarantees against it."""
