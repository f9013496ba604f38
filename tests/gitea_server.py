"""A real Gitea on loopback, with the accounts `switchboard`, `Dana` and `Ann`."""

import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.redis_server import find_free_port

STARTUP_TIMEOUT_SECONDS = 60
APP_INI = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


class GiteaServer:
    def __enter__(self):
        if not shutil.which("gitea"):
            pytest.skip("gitea is not on PATH. Install it with: micromamba create -p DIR -c conda-forge gitea=1.25")
        port = find_free_port()
        self.api_url = f"http://127.0.0.1:{port}/api/v1"
        # Gitea refuses to run as root, and another user cannot enter pytest's temporary directory.
        user = "nobody" if os.geteuid() == 0 else None
        self._directory = Path(tempfile.mkdtemp(prefix="gitea-"))
        config_path = self._directory / "custom" / "conf" / "app.ini"
        config_path.parent.mkdir(parents=True)
        config_path.write_text(APP_INI.format(port=port))
        for path in [self._directory, *self._directory.rglob("*")] if user else []:
            shutil.chown(path, user)
        environment = {"PATH": os.environ["PATH"], "HOME": str(self._directory), "GITEA_WORK_DIR": str(self._directory)}
        self._process_options = {"env": environment, "cwd": self._directory, "user": user}
        self._run_command("migrate")
        self.tokens = {name: self._create_user(name) for name in ("switchboard", "Dana", "Ann")}
        self._process = subprocess.Popen(["gitea", "web"], stdout=subprocess.DEVNULL, **self._process_options)
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/api/healthz"):
                return self
            time.sleep(0.1)
        self.__exit__()
        raise TimeoutError(f"Gitea did not start within {STARTUP_TIMEOUT_SECONDS} seconds.")

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _create_user(self, name):
        """Return the new user's access token."""
        account = ["--username", name, "--email", f"{name}@example.com", "--random-password"]
        output = self._run_command(
            "admin", "user", "create", *account, "--must-change-password=false", "--access-token"
        )
        return next(line for line in output.splitlines() if line.startswith("Access token")).split()[-1]

    def _run_command(self, *arguments):
        return subprocess.check_output(["gitea", *arguments], text=True, **self._process_options)
