"""docker-compose.yml, as Compose itself reads it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SECRETS = {"TYPICA_API_KEY": "key", "REDIS_PASSWORD": "redis-secret", "GRAFANA_PASSWORD": "grafana-secret"}


@pytest.fixture(scope="module")
def compose_command():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    pytest.skip("Docker Compose is not on PATH")


@pytest.fixture
def run_compose_config(compose_command):
    """A function that runs `docker compose config`, and returns its CompletedProcess."""

    def run_config(*overrides, secrets=SECRETS):
        files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
        command = [*compose_command, "--env-file", os.devnull, *files, "config", "--format", "json"]
        env = {name: os.environ[name] for name in ("PATH", "HOME")} | secrets
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    return run_config


def test_every_service_is_unprivileged_health_checked_and_on_loopback(run_compose_config):
    services = json.loads(run_compose_config().stdout)["services"]
    assert set(services) == {"api", "worker", "redis", "postgres", "prometheus", "grafana"}
    assert "ports" not in services["redis"]
    assert "ports" not in services["postgres"]
    password = services["postgres"]["environment"]["POSTGRES_PASSWORD"]
    assert password == SECRETS["REDIS_PASSWORD"]
    assert (
        services["api"]["environment"]["TYPICA_DATABASE_URL"] == f"postgresql://typica:{password}@postgres:5432/typica"
    )
    for service in services.values():
        assert service["user"] not in ("0", "root")
        assert service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert any(volume["type"] == "volume" for volume in service["volumes"])
        assert all(Path(volume["source"]).is_dir() for volume in service["volumes"] if volume["type"] == "bind")


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(run_compose_config, secret):
    result = run_compose_config(secrets=SECRETS | {secret: ""})
    assert result.returncode != 0
    assert secret in result.stderr


@pytest.fixture
def run_documented_commands(compose_command, tmp_path):
    """A function that runs the commands under a heading of docs/docker.md in `tmp_path`, and returns the services."""

    def run_commands(heading):
        for file in ROOT.glob("docker-compose*.yml"):
            if "override" not in file.name:
                shutil.copy(file, tmp_path)
        (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in SECRETS.items()))
        section = (ROOT / "docs/docker.md").read_text().split(f"## {heading}")[1]
        lines = section.split("```sh\n")[1].split("```")[0].splitlines()
        script = [line for line in lines if not line.startswith("docker ")] + [
            f"{' '.join(compose_command)} config --format json"
        ]
        env = {name: os.environ[name] for name in ("PATH", "HOME")} | {
            "TYPICA_NOTIFY": "json://x",
            "TYPICA_LEARN": "off",
        }
        result = subprocess.run(["sh", "-ec", "\n".join(script)], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["services"]

    return run_commands


@pytest.mark.parametrize("override", [False, True])
def test_the_gpu_commands_keep_the_users_override(run_documented_commands, tmp_path, override):
    if override:
        (tmp_path / "docker-compose.override.yml").write_text("services: {worker: {environment: {MINE: kept}}}")
    services = run_documented_commands("A GPU")
    assert services["worker"]["environment"].get("MINE") == ("kept" if override else None)
    for name in ("api", "worker"):
        assert services[name]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
        assert services[name]["environment"]["TYPICA_DEVICE"] == "cuda"


def test_cameras_get_their_passwords_and_the_api_its_settings(run_documented_commands):
    services = run_documented_commands("Cameras")
    assert services["watch"]["environment"]["GATE_PASSWORD"] == "…"
    assert "redis-secret" not in str(services["watch"])
    assert "GATE_PASSWORD" not in services["api"]["environment"]
    assert [services["api"]["environment"][f"TYPICA_{name}"] for name in ("NOTIFY", "LEARN")] == ["json://x", "off"]
