from pathlib import Path

import numpy as np
import pytest

from codeprint.arrays import as_column
from codeprint.corpus.sampling import SHARD_ROWS
from codeprint.corpus.tokens.cache import TokenCache
from codeprint.errors import RunError
from codeprint.storage import Location

ROWS = SHARD_ROWS + 300
DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "other text": lambda file: file.write_text("<html>Not found</html>"),
}


@pytest.fixture
def cache(tmp_path):
    cache = TokenCache(Location.of(tmp_path))
    tokens = as_column(list(np.random.default_rng(0).integers(999, size=(ROWS, 9), dtype=np.int32)))
    cache.write_shard(0, tokens[:SHARD_ROWS])
    cache.write_shard(1, tokens[SHARD_ROWS:])
    cache.complete(np.arange(ROWS) % 3)
    assert cache.is_complete()
    return cache


@pytest.mark.parametrize("name", ["000000", "000001", "classes"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_cache_with_a_damaged_file_is_not_complete(cache, tmp_path, name, damage):
    DAMAGE[damage](tmp_path / f"{name}.parquet")
    assert not cache.is_complete()


def test_damage_inside_a_shard_is_found_on_reading_and_leads_to_a_rebuild(cache, tmp_path):
    shard = tmp_path / "000001.parquet"
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    with pytest.raises(RunError, match=r"000001.parquet in the token cache is damaged.*rebuilt"):
        list(cache.read(np.arange(ROWS)))
    assert not cache.is_complete()
