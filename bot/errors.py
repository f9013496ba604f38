class SetupError(Exception):
    """An error that the operator can fix. Its message gives the location and the fix, and no traceback is shown."""
