"""Imports the objects that desk.yml references, such as `tools.lookup_invoice`."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from bot.desk.config.yaml_loader import KeyPath
from bot.desk.file import DeskFile
from bot.text.suggestions import format_suggestion

_added_paths: list[str] = []  # The sys.path entries and the modules that the previous CodeLoader added.
_imported_modules: set[str] = set()


class CodeLoader:
    def __init__(self, desk_file: DeskFile) -> None:
        self._file = desk_file
        # Another desk, or an earlier version of this one, may have imported a module of the same name.
        for name in [name for name in sys.modules if name.partition(".")[0] in _imported_modules]:
            del sys.modules[name]
        _imported_modules.clear()
        # Last on the path, so that a desk's email.py cannot replace the one that libraries import.
        sys.path[:] = [*(entry for entry in sys.path if entry not in _added_paths), str(desk_file.directory)]
        _added_paths[:] = [] if sys.path.count(str(desk_file.directory)) > 1 else [str(desk_file.directory)]
        importlib.invalidate_caches()

    def resolve_reference(self, reference: str, key_path: KeyPath) -> Any:
        module_name, _, name = reference.rpartition(".")
        if not module_name or not all(part.isidentifier() for part in reference.split(".")):
            raise self._file.build_error(
                key_path, f"Write {reference!r} as module.name, or several as [tools.a, tools.b]."
            )
        module = self._import_module(module_name, key_path)
        desk_module_path = self._file.directory / f"{module_name}.py"
        if desk_module_path.is_file() and not desk_module_path.samefile(
            getattr(module, "__file__", None) or self._file.directory
        ):
            raise self._file.build_error(
                key_path, f"Python already has a module {module_name}. Rename {desk_module_path.name}."
            )
        if not hasattr(module, name):
            public_names = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
            raise self._file.build_error(
                key_path, f"{module_name} has no {name!r}. {format_suggestion(name, public_names)}"
            )
        return getattr(module, name)

    def _import_module(self, name: str, key_path: KeyPath) -> ModuleType:
        loaded_modules, dont_write_bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # Cached bytecode would hide a second save within the same second.
        try:
            return importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise self._file.build_error(key_path, self._describe_import_error(name, error)) from None
        finally:
            sys.dont_write_bytecode = dont_write_bytecode
            _imported_modules.update(
                module_name for module_name in sys.modules.keys() - loaded_modules if self._is_desk_module(module_name)
            )

    def _is_desk_module(self, name: str) -> bool:
        module = vars(sys.modules[name]) if "." not in name else {}
        return any(
            Path(path).parent == self._file.directory for path in module.get("__path__", [module.get("__file__") or ""])
        )

    def _describe_import_error(self, name: str, error: BaseException) -> str:
        directory = self._file.directory
        if isinstance(error, SyntaxError):
            return f"{name} will not import: {error.msg}. Fix {error.filename}:{error.lineno}."
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
        if desk_frames := [frame for frame in frames if Path(frame.filename).is_relative_to(directory)]:
            fix = "Install it, or fix" if isinstance(error, ModuleNotFoundError) else "Fix"
            location = f"{desk_frames[-1].filename}:{desk_frames[-1].lineno}"
            return f"{name} will not import: {type(error).__name__}: {error}. {fix} {location}."
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return (
                f"There is no module {name} beside the desk. "
                f"{format_suggestion(name, (path.stem for path in directory.glob('*.py')))}"
            )
        return f"{name} will not import: {type(error).__name__}: {error}. Install it again."
