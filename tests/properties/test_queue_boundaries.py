"""A private queue's text reaches no other queue, webhook, report or log, except what a transfer or a move shares."""

from contextlib import AsyncExitStack

import pytest

from tests.properties.queue_markers import MARKER_PATTERN
from tests.properties.queue_simulation import QueueSimulation
from tests.properties.support import get_seeds, report_history

ACTION_COUNT = 40


@pytest.mark.parametrize("seed", get_seeds(0, 1, 2))
async def test_private_text_crosses_a_queue_boundary_only_when_it_is_shared(unstarted_harness, logs, caplog, seed):
    simulation = QueueSimulation(unstarted_harness, seed, logs)
    async with AsyncExitStack() as stack:
        with report_history(seed, simulation.history):
            await simulation.start(stack)
            for _ in range(ACTION_COUNT):
                await simulation.run_random_action()
                simulation.assert_no_leak()
            await simulation.open_views()
            simulation.assert_no_leak()
            assert not MARKER_PATTERN.findall(caplog.text)
            assert simulation.private_output_counts.total(), "No output had a private marker, so none was checked"
