from typica_client.cli import app

app(prog_name="typica-client")
