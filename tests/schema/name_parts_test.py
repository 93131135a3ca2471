import numpy as np
import pytest

from compiler_opt.schema import name_parts, opcodes


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("VADDPSYrm", "ADD|PS|VY|rm"),
        ("MOVSX64rm32", "MOVSX|64||rm32"),
        ("VPADDDZ256rmbkz", "PADD|D|VZ256|rmbkz"),
        ("VFMADD231SSr", "FMADD231|SS|V|r"),
        ("VEXTRACTF128mri", "EXTRACTF128||V|mri"),
        ("PANDrr", "PAND|||rr"),
        ("COPY", "COPY|||"),
        ("V_SET0", "V_SET0|||"),
        ("LDRWui", "LDRW|||ui"),
        ("#1913", "|||"),
    ],
)
def test_a_name_splits_as_stored_weights_expect(name, parts):
    assert "|".join(name_parts.split(name)) == parts


def test_an_unseen_opcode_keeps_the_parts_that_are_known():
    record = opcodes.Numbering(
        names={1: "VADDPSYrm", 2: "VDIVPSrr", 3: "NEW", 4: "COPY"}
    )
    vocabulary = opcodes.OpcodeVocabulary(["COPY", "ADD32rm", "VMULPSYrr"], record)
    tokens = vocabulary.tokenize(np.array([1, 2, 3, 4]), record)
    assert tokens[2:].tolist() == [opcodes.UNKNOWN, 3]
    assert vocabulary.unspelled(tokens).tolist() == [opcodes.UNKNOWN] * 3 + [3]
    parts = vocabulary.parts
    rows = (tokens[:2, None] - vocabulary.size) // parts.strides % parts.sizes
    spelled = [[parts.labels[i][1] for i in row] for row in rows + parts.offsets]
    assert spelled == [["ADD", "PS", "VY", "rm"], ["", "PS", "", "rr"]]
    assert vocabulary.tokens_by_number() == {4: 3}
    assert set(vocabulary.tokens_by_number(spelled=True)) == {1, 2, 4}


def test_the_largest_vocabulary_has_codes_that_fit_a_token():
    names = [f"OP{i}_{w}{v}r{i}" for i in range(3000) for w in (8, 64) for v in "YZ"]
    parts = name_parts.NameParts(names)
    assert 0 < parts.sizes.astype(np.int64).prod() <= 2**30
    assert parts.rows(names).max() == len(parts.labels) - 1
