"""The units in docs/systemd.md."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/systemd.md").read_text()
UNITS = dict(re.findall(r"```ini\n# /etc/systemd/system/(\S+)\n(.*?)```", PAGE, re.DOTALL))


def verify_units(program, directory, units):
    """Returns the exit status and the complaints of `systemd-analyze verify`, which only warns of an unknown key."""
    for name, text in units.items():
        (directory / name).write_text(text.replace("/opt/typica/bin", str(Path(sys.executable).parent)))
    command = [program("systemd-analyze"), "verify", *(directory / name for name in units)]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, [line for line in result.stderr.splitlines() if "typica" in line]


def test_the_documented_units_are_valid(find_program, tmp_path):
    assert list(UNITS) == ["typica.service", "typica-watch.service"]
    assert verify_units(find_program, tmp_path, UNITS) == (0, [])


def test_the_check_reports_a_misspelt_key(find_program, tmp_path):
    _, complaints = verify_units(
        find_program, tmp_path, {"typica.service": UNITS["typica.service"].replace("Kill", "Kil")}
    )
    assert "KilMode" in complaints[0]
