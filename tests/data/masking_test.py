import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text as text

from compiler_opt.data import masking
from compiler_opt.schema import opcodes

LENGTHS = np.tile(np.arange(1, 65), 60)
TOKENS = tf.RaggedTensor.from_row_lengths(np.full(LENGTHS.sum(), 5, np.int32), LENGTHS)
KEYS = tf.range(LENGTHS.size, dtype=tf.int64)


@pytest.mark.parametrize(
    ("rate", "limit"), [(0.2, 32), (0.15, 4), (1.0, 32), (0.0, 32)]
)
def test_the_selector_takes_as_many_as_the_stock_one_and_no_padding(rate, limit):
    tokens = TOKENS[:64]
    tokens = tokens.with_values(tokens.values * (np.arange(len(tokens.values)) % 7 > 0))
    stock = text.RandomItemSelector(limit, rate, [opcodes.PADDING])
    ours = masking.KeyedItemSelector(KEYS[:64], limit, rate).get_selection_mask(
        tokens, 1
    )
    expected = stock.get_selection_mask(tokens, 1)
    assert list(map(sum, ours.to_list())) == list(map(sum, expected.to_list()))
    assert not ours.values.numpy()[tokens.values == opcodes.PADDING].any()


def test_every_position_is_as_likely():
    tokens = tf.RaggedTensor.from_tensor(tf.fill([len(KEYS), 10], 5))
    chosen = masking.KeyedItemSelector(KEYS, 32, 0.2).get_selection_mask(tokens)
    np.testing.assert_allclose(np.mean(chosen.to_list(), axis=0), 0.2, atol=0.025)


def test_the_chooser_has_the_stock_rates_and_draws_no_special_token():
    def shares(values):
        return [np.mean(values == opcodes.MASK), np.mean(values == 5)]

    tf.random.set_seed(0)
    stock = text.MaskValuesChooser(300, opcodes.MASK).get_mask_values(TOKENS).values
    ours = (
        masking.KeyedValuesChooser(KEYS, 300, 0.8, 0.1).get_mask_values(TOKENS).values
    )
    assert shares(ours) == pytest.approx(shares(stock), abs=0.006)
    assert shares(ours) == pytest.approx([0.8, 0.1], abs=0.005)
    drawn = (
        masking.KeyedValuesChooser(KEYS, 300, 0.0, 1.0).get_mask_values(TOKENS).values
    )
    assert set(drawn.numpy()) == set(range(opcodes.FIRST_OPCODE, 300))


@pytest.mark.slow
def test_a_columns_mask_depends_on_its_key_alone():
    def mask(rows, keys):
        values, _ = masking.Masking().mask_tokens(TOKENS[rows], keys[rows], 300)
        return TOKENS[rows].with_values(values).to_list()

    assert mask(slice(0, 64), KEYS)[40:] == mask(slice(40, 64), KEYS)
    assert mask(slice(40, 64), KEYS + 1) != mask(slice(40, 64), KEYS)


def test_some_opcodes_can_be_shown_as_if_training_had_not_seen_them():
    names = ["ADD32rr", "ADD64rr", "ADD32rm"]  # Token 5 alone has the form rm.
    vocabulary = opcodes.OpcodeVocabulary(names, opcodes.Numbering())
    values = masking.Masking(unknown_rate=0.1).hide_opcodes(TOKENS, KEYS, vocabulary)
    spelled = vocabulary.size + vocabulary.parts.code("ADD32xx")
    assert set(values.numpy()) == {5, spelled}
    assert np.mean(values == spelled) == pytest.approx(0.1, abs=0.005)
