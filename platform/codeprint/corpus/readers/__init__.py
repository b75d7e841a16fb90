"""Where rows come from: tables, source trees, the hub and the demo."""
