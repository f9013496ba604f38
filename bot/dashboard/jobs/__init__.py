"""The periodic jobs that post to the dashboard channel."""
