"""The report: what it finds, and its page."""
