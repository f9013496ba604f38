import ast
import inspect
import re
from pathlib import Path

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "library.md"


async def test_every_documented_example_runs(tmp_path, monkeypatch):
    blocks = re.findall(r"```(\w+)\n(.*?)```", MANUAL_PATH.read_text(encoding="utf-8"), re.DOTALL)
    assert {language for language, _ in blocks} == {"python", "yaml"}
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for language, code in blocks:
        if language == "yaml":
            Path("desk.yml").write_text(code)
        elif inspect.iscoroutine(
            result := eval(compile(code, MANUAL_PATH, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        ):
            await result


def test_the_example_for_agents_sdk_users_runs():
    [code] = re.findall(
        r"```python\n(.*?)```", MANUAL_PATH.with_name("agents-sdk.md").read_text(encoding="utf-8"), re.DOTALL
    )
    names = {"__name__": "manual"}
    exec(code, names)
    assert names["result"].state.path == ["triage", "shipping"]
