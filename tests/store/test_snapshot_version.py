"""A snapshot with another shape would load with default values in place of the missing fields."""

import json
from zlib import crc32

from bot.engine.repository import SNAPSHOT_ADAPTER
from bot.store.keys import SNAPSHOT_VERSION

SHAPE_CHECKSUMS_BY_VERSION = {6: 831803067}


def test_snapshot_version_rises_when_the_fields_of_a_run_change():
    schema = SNAPSHOT_ADAPTER.json_schema()
    field_names = {
        name: list(model.get("properties", ())) for name, model in {"Run": schema, **schema["$defs"]}.items()
    }

    checksum = crc32(json.dumps(field_names, sort_keys=True).encode())

    assert checksum == SHAPE_CHECKSUMS_BY_VERSION[SNAPSHOT_VERSION], "Raise SNAPSHOT_VERSION, and add its checksum."
