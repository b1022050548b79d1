"""The stored values, as MessagePack.

A new field goes last and has a default; any other change needs a new format version. `rename` pins the stored name of
a field whose attribute has another name.
"""
