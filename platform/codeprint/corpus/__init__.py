"""From files to labelled rows, their splits and their tokens."""
