"""Rules about layers and imports that import-linter cannot check."""

import re
import subprocess
import sys
from pathlib import Path

SERVICE_DIRECTORY = Path(__file__).parents[1] / "service" / "typica_service"
REDIS_CALL = re.compile(r"\.(add_command|run_script|run_pipeline|run_on_primaries|read_list)\(|= await .*get_client\(")


def test_only_storage_issues_redis_commands():
    paths = [path for path in SERVICE_DIRECTORY.rglob("*.py") if REDIS_CALL.search(path.read_text())]
    assert {path.relative_to(SERVICE_DIRECTORY).parts[0] for path in paths} == {"storage"}


def test_an_api_process_starts_without_importing_transformers():
    code = "import sys, typica_service.runtime.api_composition; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
