"""Each route parses its request, calls a feature, and builds the response. Its docstring appears in `/docs`."""
