"""The SQL database of image records: a SQLite file or a PostgreSQL schema for each stream, so that erasure drops it.

Other packages use `client` and `rows`. Those two do not import SQLAlchemy, which would slow each process's start.
"""
