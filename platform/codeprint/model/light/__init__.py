"""The members that need no network and no torch: `ngrams`, `style` and `habits`."""
