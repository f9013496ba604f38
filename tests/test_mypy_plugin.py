"""With the project's configuration, mypy checks the keyword arguments of `FrozenModel.but()`."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """\
from handoff.messages import File


class Image(File):
    width: int = 0


image: Image = Image(name="a").but(name="b", width=1)
image.but(nmae="b")
image.but(width="wide")
"""


def test_unknown_field_name_and_wrong_type_are_rejected(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-error-summary", tmp_path / "program.py"]

    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout

    unknown_name, wrong_type = [line for line in output.splitlines() if ": error: " in line]
    assert ':9: error: Unexpected keyword argument "nmae"' in unknown_name
    assert ':10: error: Argument "width"' in wrong_type and 'expected "int"' in wrong_type
