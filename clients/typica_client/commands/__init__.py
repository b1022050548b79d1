"""The commands that talk to a server. `typica_client.cli` registers them."""
