"""The processes of a server: a supervisor, and the API, worker and embedded Redis that it keeps running."""
