"""All that knows Ray: starting or joining it, placement, workers and streams."""
