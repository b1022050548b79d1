"""HTML reports on a period: the uptime of cameras, the yield of lines, and the drift of populations."""
