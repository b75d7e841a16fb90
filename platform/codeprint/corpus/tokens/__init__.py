"""Code as token ids: the tokenizer, the cache and windows."""
