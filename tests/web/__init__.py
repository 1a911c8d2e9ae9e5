"""Browser tests. They are a package so that they can share one browser and close it after the last test."""
