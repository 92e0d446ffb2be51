import pytest

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.block_hash import block_hash, root_hash, root_hash_of
from headrace_engines.outside.cache_mirror import CacheMirror
from headrace_engines.outside.terms import engine_salt
from headrace_engines.vllm.cache_events import EventTranslator

FIRST = block_hash(root_hash(), [1, 2])
SECOND = block_hash(FIRST, [3, 4])


def stored(hashes, tokens, parent=None, **fields):
    event = {"block_hashes": hashes, "parent_block_hash": parent, "token_ids": tokens}
    return {"type": "BlockStored", "block_size": 2} | event | fields


def removed(*hashes, **fields):
    return {"type": "BlockRemoved", "block_hashes": hashes} | fields


def changes(*batches):
    """What each batch makes the mirror say. None is a batch that is lost."""
    mirror, told = CacheMirror(), []
    translator = EventTranslator(mirror, 2)
    for number, batch in enumerate(batches):
        if batch is not None:
            translator.apply(number, batch)
            told.append(
                [("+", e.stored) if e.stored else ("-", e.evicted) for e in mirror.take_events()]
            )
    return told


def test_a_block_follows_its_parent():
    assert changes([stored([7], [1, 2])], [stored([8], [3, 4], parent=7)]) == [
        [("+", FIRST)],
        [("+", SECOND)],
    ]


@pytest.mark.parametrize("others", [[], ["adapter"], ["adapter", ["image", 1]]])
def test_the_root_is_the_salt_of_the_first_block(others):
    submit = pb.Submit(cache_salt="tenant", media=[pb.Media(data=b"x")])
    first = block_hash(root_hash_of(submit), [1, 2])
    keys = [[*others, engine_salt(submit)], others or None]
    assert changes([stored([7, 8], [1, 2, 3, 4], extra_keys=keys)]) == [
        [("+", first), ("+", block_hash(first, [3, 4]))]
    ]


def test_a_block_stays_until_its_last_copy_goes():
    copy = [stored([7], [1, 2])]
    assert changes(copy, copy, [removed(7)], [removed(7)], [removed(7)]) == [
        [("+", FIRST)],
        [],
        [],
        [("-", FIRST)],
        [],
    ]


def test_a_block_stays_while_any_group_of_layers_has_it():
    both = [stored([7], [1, 2], group_idx=group) for group in (0, 1)]
    twice = [removed(7, group_idx=1)] * 2
    assert changes(both, twice, [removed(7, group_idx=0)]) == [[("+", FIRST)], [], [("-", FIRST)]]


def test_clearing_evicts_all():
    told = changes([stored([7, 8], [1, 2, 3, 4])], [{"type": "AllBlocksCleared"}], [removed(7)])
    assert told[1:] == [[("-", FIRST), ("-", SECOND)], []]


def test_after_lost_events_nothing_old_is_claimed():
    told = changes([stored([7], [1, 2])], None, [stored([8], [3, 4], parent=7)])
    assert told[1] == [("-", FIRST)]


def test_blocks_that_cannot_be_matched_to_tokens_are_left_out():
    assert changes([stored([8], [1, 2, 3, 4]), stored([9], [1], block_size=1)]) == [[]]
