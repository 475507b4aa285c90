from hypothesis import given
from hypothesis import strategies as st

from explore.models.packing import pack_all

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple), min_size=1, max_size=12)


@given(SEQUENCES, st.integers(1, 30))
def test_each_token_sees_exactly_its_own_past(sequences, size):
    seen = []
    for pack in pack_all(sequences, size):
        visible = pack.visibility()
        assert len(pack.tokens) <= max(size, 8)
        for index, path in pack.paths.items():
            seen.append(index)
            assert tuple(pack.tokens[place] for place in path) == sequences[index]
            for depth, place in enumerate(path):
                assert pack.depths[place] == depth
                assert list(visible[place].nonzero()[0]) == path[: depth + 1]
    assert sorted(seen) == list(range(len(sequences)))


@given(SEQUENCES)
def test_a_shared_start_is_there_once(sequences):
    [pack] = pack_all(sequences, 1000)
    assert len(pack.tokens) == len({each[: end + 1] for each in sequences for end in range(len(each))})
