from bot.store import InboxDestination, ShardKeys

CHANNEL_ID, THREAD_TS = "C1", "1700000000.000100"
RUN_ID = f"{CHANNEL_ID}:{THREAD_TS}"
KEYS = ShardKeys.from_run_id(RUN_ID)


def build_destination(ts=THREAD_TS, thread=THREAD_TS, if_run_missing="open", channel=CHANNEL_ID, user="U1", **options):
    return InboxDestination(channel, thread, ts, if_run_missing, ts, user, **options)


async def enqueue_message(store, ts=THREAD_TS, **destination):
    """Enqueue a message whose text is `ts`. Return the enqueue status and the run id."""
    return (await store.enqueue_inbox_item(build_destination(ts, **destination), ts.encode(), acquire_lease=False))[:2]


async def enqueue_and_lease(store, **destination):
    return (await store.enqueue_inbox_item(build_destination(**destination), b"first", acquire_lease=True))[2]


async def lease_due_runs(store):
    return await store.lease_due_runs(KEYS, 100)


def build_log_writes(*entries):
    return [("RPUSH", KEYS.get_log_key(RUN_ID), *entries)]


def record_script_calls(store):
    """Record each subsequent script call as a function that replays it."""
    calls, run = [], store._run_script

    def record(*args):
        calls.append(lambda: run(*args))
        return run(*args)

    store._run_script = record
    return calls
