from codeprint.corpus.text.parsing import ParsedCode
from codeprint.ensembles.familiarity import rarity, word_shares


def test_new_names_are_rare_but_new_comments_and_strings_are_not():
    shares = word_shares(ParsedCode.of(f"total = count + {i}") for i in range(10))
    texts = ["total = count", "total = count + 'zebra'  # Okapi", "totalCount = yak", "yak = gnu"]
    plain, prose, joined, new = rarity(shares, map(ParsedCode.of, texts))
    assert plain == prose < joined < new
