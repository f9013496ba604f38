"""Posts to the dashboard channel: the routing feed, the pinned summary and the daily digest."""
