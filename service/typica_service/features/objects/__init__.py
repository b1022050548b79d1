"""Objects that appear in a camera's zones, or are removed from them.

`monitor` runs the detector on a batch, in its commit. `lifecycle` keeps the list of unresolved objects, with their
events and their alert.
"""
