"""Runs an exported policy, binding its inputs by name as LLVM's loader does."""

import re

import numpy as np

from compiler_opt.base import errors
from compiler_opt.runtime import columns, export_files, policy_files, tflite
from compiler_opt.runtime import encoder as encoder_lib
from compiler_opt.schema import features, opcodes

# LLVM offers these for the sake of TF-Agents, and leaves them zero.
_ALWAYS_ZERO = ("discount", "reward", "step_type")


class Policy:
    """A policy's files, read once and shared by all threads."""

    def __init__(self, saved: policy_files.SavedPolicy) -> None:
        self.saved = saved
        self.content = tflite.read(saved.folder / export_files.MODEL)
        self.encoder = encoder_lib.Encoder(saved.encoder) if saved.encoder else None


class Runner:
    """A policy at work for one compiler.

    Attributes:
        translator: For the compiler's instructions, if the policy reads them.
    """

    def __init__(
        self,
        policy: Policy,
        numbering: opcodes.Numbering,
        state: np.dtype,
        instruction: np.dtype,
    ) -> None:
        """Refuses a compiler whose target or features are not the policy's."""
        self._saved = saved = policy.saved
        if saved.numbering.is_for_another_target(numbering):
            raise errors.UserError(
                f"{saved.folder} is a policy for {saved.numbering.target}, and the "
                f"compiler's target is {numbering.target}. Train one for that target."
            )
        self._encoder = policy.encoder.copy() if policy.encoder else None
        self.translator = None
        if saved.encoder:
            self.translator = columns.Translator(
                saved.encoder, numbering, instruction.names or (), "the compiler"
            )
        self._interpreter = tflite.start(policy.content)
        self._bind(state)

    def _bind(self, state: np.dtype) -> None:
        offered = {name: state[name] for name in state.names or ()}
        if self._encoder:
            shape = *state[features.MASK].shape, self._encoder.encoding_size
            offered[policy_files.ENCODING] = np.dtype((np.float32, shape))
        self._inputs = {}
        for tensor in self._interpreter.get_input_details():
            name = re.sub(f"^{policy_files.SIGNATURE}_|:0$", "", tensor["name"])
            wanted = np.dtype((tensor["dtype"], (int(tensor["shape"].prod()),)))
            ours = offered.get(name)
            if name in _ALWAYS_ZERO:
                self._interpreter.tensor(tensor["index"])().fill(0)
            elif ours and (ours.base, ours.itemsize) == (wanted.base, wanted.itemsize):
                self._inputs[name] = tensor["index"], tuple(tensor["shape"])
            else:
                raise errors.UserError(
                    f"{self._saved.folder} reads {tensor['name']} as "
                    f"{wanted.shape[0]} of {wanted.base}, which the compiler does not "
                    "offer. Use a policy that was trained on this compiler's traces."
                )
        indexes = {
            t["name"]: t["index"] for t in self._interpreter.get_output_details()
        }
        if missing := set(self._saved.outputs.values()) - set(indexes):
            raise errors.UserError(
                f"{self._saved.folder / export_files.OUTPUT_SPEC} names "
                f"{min(missing)}, which is not an output of the model. Correct it."
            )
        self._outputs = {n: indexes[raw] for n, raw in self._saved.outputs.items()}

    def choose(
        self, state: np.void, counts: np.ndarray, instructions: np.ndarray
    ) -> int:
        """Returns a legal column, or raises UserError."""
        legal = state[features.MASK] != 0
        for name, (index, shape) in self._inputs.items():
            if name == policy_files.ENCODING:
                values = self._encodings(legal, counts, instructions)
            else:
                values = state[name]
            self._interpreter.set_tensor(index, values.reshape(shape))
        self._interpreter.invoke()
        column = self._output(features.ACTION)[0]
        if not (0 <= column < legal.size and legal[int(column)]):
            raise errors.UserError(
                f"{self._saved.folder} chose column {column}, which is not legal, so "
                "the compiler was stopped. Use a policy that obeys the mask."
            )
        return int(column)

    def logits(self) -> np.ndarray:
        """Returns each column's logit in the latest `choose`."""
        return self._output(policy_files.LOGITS)

    def _output(self, name: str) -> np.ndarray:
        return self._interpreter.get_tensor(self._outputs[name]).ravel()

    def _encodings(
        self, legal: np.ndarray, counts: np.ndarray, instructions: np.ndarray
    ) -> np.ndarray:
        assert self._encoder and self.translator
        parts = self.translator.split(self.translator.rows(instructions), counts[legal])
        encodings = np.zeros((legal.size, self._encoder.encoding_size), np.float32)
        encodings[legal] = [self._encoder.column(part) for part in parts]
        return encodings
