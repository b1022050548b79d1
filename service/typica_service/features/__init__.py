"""One package for each thing that a user gets. `pyproject.toml` lists the order in which they may import each other."""
