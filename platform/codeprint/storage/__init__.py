"""Files and folders, on a disk or in a bucket."""

from codeprint.storage.location import (
    UNFINISHED,
    Address,
    Location,
    cache_root,
    digest,
    is_scratch,
    local_root,
    runs_root,
)

__all__ = [
    "UNFINISHED",
    "Address",
    "Location",
    "cache_root",
    "digest",
    "is_scratch",
    "local_root",
    "runs_root",
]
