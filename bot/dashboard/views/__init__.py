"""Renders the dashboard's messages, modal and chart."""
