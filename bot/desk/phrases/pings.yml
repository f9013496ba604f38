# One mention that stands for several pages or reminders of a queue.
grouped_pages: "New in {queue} and waiting for a person ({count}): {links}"
grouped_reminders: "Still waiting for a person in {queue} ({count}): {links}"
grouped_passes: "More threads in {queue} were passed to you ({count}): {links}"
grouped_sla_warnings: "Due soon in {queue} ({count}): {links}"
grouped_sla_breaches: "Overdue in {queue} ({count}): {links}"
