import pytest

from bot.dashboard import app
from bot.dashboard.jobs.digest import DigestJob


@pytest.fixture(autouse=True)
def short_job_intervals(monkeypatch):
    monkeypatch.setattr(app, "JOB_INTERVAL_TICKS", {"feed": 0.5, "summary": 2, "digest": 1, "weekly": 1, "alerts": 1})


@pytest.fixture
def disabled_chart(monkeypatch):
    async def render_chart(self, days):
        return b"an image"

    monkeypatch.setattr(DigestJob, "render_chart", render_chart)
