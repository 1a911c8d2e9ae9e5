"""The route handlers, grouped by topic. Each module lists its endpoints in `ENDPOINTS`."""
