"""From files to labelled rows, tokens, windows and the order of training."""
