"""Measures what the parts of names are worth, for opcodes that training never saw.

    make train ROOT_DIR=runs/bundled
    python -m benchmarks.unseen_opcodes runs/bundled traces/{stb,lua}.tfrecord.gz

One checkpoint is evaluated twice: with those opcodes spelled, and with all of them
as one unknown token. Either way they count as missed when they are masked.
"""

import dataclasses

import numpy as np

from compiler_opt.base import errors
from compiler_opt.cli import shared
from compiler_opt.schema import opcodes
from scripts import launching

_FIGURES = ("mlm_accuracy", "mlm_loss", "action_accuracy", "cur_state_mse")


class _Unspelled(opcodes.OpcodeVocabulary):
    def tokenize(self, numbers: np.ndarray, record: opcodes.Numbering) -> np.ndarray:
        return self.unspelled(super().tokenize(numbers, record))


def main(arguments: list[str]) -> None:
    if len(arguments) < 3:
        raise errors.UserError("name a pretraining run, then some traces.")
    shared.start_tensorflow()
    from compiler_opt.pretraining import ensemble, evaluation
    from compiler_opt.trace import index

    member = ensemble.Member.load(shared.trained_run(arguments[1]), "best")
    entries, own = index.build(arguments[2:]), member.run.vocabulary.opcodes
    for name, tokens in (
        ("spelled", own),
        ("as unknown", _Unspelled(own.names, own.numbering)),
    ):
        vocabulary = dataclasses.replace(member.run.vocabulary, opcodes=tokens)
        run = dataclasses.replace(member.run, vocabulary=vocabulary)
        figures, _ = evaluation.Evaluator(run, member.model, entries)()
        cells = ", ".join(f"{figure} {figures[figure]:.4f}" for figure in _FIGURES)
        print(f"{figures['unknown_opcode_rate']:.1%} {name}: {cells}")


if __name__ == "__main__":
    launching.run(main)
