from dataclasses import replace

import pytest

from tests.crash.conversations import simulate_claim_during_model_call, simulate_question
from tests.crash.fault_injector import FAULT_LABELS
from tests.crash.runner import CrashTestConfig, CrashTestRun

SMALL_CONFIG = CrashTestConfig(
    conversations=40,
    conversations_per_fault=10,
    lease_seconds=3,
    max_outage_seconds=1,
    inject_hangs=False,
    idle_horizon_seconds=20,
)


@pytest.mark.parametrize(
    "options",
    [{"cluster": True}, {"failover": True, "socket": True, "slack_speed": 20}],
    ids=["cluster", "failover in Socket Mode with rate limits"],
)
async def test_no_request_is_lost_or_duplicated_under_all_faults(tmp_path, options):
    report = await CrashTestRun(replace(SMALL_CONFIG, **options), tmp_path).run()

    assert report.audit_result.violations == {name: [] for name in report.audit_result.violations}
    assert report.problems == []
    assert all(report.faults[label] for label in FAULT_LABELS.values())
    assert all(report.traffic.values())


async def test_request_for_a_private_queue_continues_in_a_dm_exactly_once(tmp_path):
    config = replace(SMALL_CONFIG, conversations=20, workers=2, faults=("kill", "freeze"), private_queue=True)
    report = await CrashTestRun(config, tmp_path).run()

    assert report.audit_result.violations == {name: [] for name in report.audit_result.violations}
    assert report.problems == []


async def test_no_ticket_or_comment_is_lost_or_duplicated_while_the_tracker_fails(tmp_path):
    config = replace(SMALL_CONFIG, conversations=20, workers=2, faults=("kill", "freeze"), tracker="zendesk")
    report = await CrashTestRun(config, tmp_path).run()

    assert report.audit_result.violations == {name: [] for name in report.audit_result.violations}
    assert report.problems == []
    assert report.traffic["tickets"] >= 7
    assert report.faults["tracker calls that failed"]


@pytest.mark.parametrize(
    ("fence", "scenario", "fault", "count"),
    [
        ("lease", simulate_question, "freeze", "doubled"),
        ("inbox", simulate_claim_during_model_call, None, "bot replies begun after a claim"),
    ],
    ids=["lease", "inbox"],
)
async def test_crash_test_fails_when_a_fence_is_removed(tmp_path, fence, scenario, fault, count):
    # The run stops at the first violation, which nearly always occurs in the first batch.
    config = replace(
        SMALL_CONFIG, conversations=300, workers=2, lease_seconds=2, scenarios=(scenario,), faults=(fault,)
    )
    config = replace(config, program=("-m", "tests.crash.unfenced", fence), stop_on_violation=count)

    report = await CrashTestRun(config, tmp_path).run()

    assert report.audit_result.violations[count]
    assert not report.passed
