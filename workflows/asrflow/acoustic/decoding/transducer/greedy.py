"""The greedy search of an RNNT or TDT, whichever library runs its networks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.decoding.search import Hypothesis, Search
from asrflow.acoustic.model.ctc import CtcModel


@dataclass(frozen=True, eq=False)
class TransducerSearch(Search):
    """Greedy, whichever decoding the model was saved with."""

    model: CtcModel

    @torch.inference_mode()
    def best(self, log_probs: Sequence[Tensor]) -> list[Hypothesis]:
        device = self.model.device
        lengths = torch.tensor([*map(len, log_probs)], device=device)
        encoded = pad_sequence([*log_probs], batch_first=True).to(device)
        return [*map(Hypothesis, self._decode(encoded, lengths))]

    def _decode(self, encoded: Tensor, lengths: Tensor) -> list[Tensor]:
        """All rows take a token or a blank at each turn, so they are at different frames."""
        (decoder, joint, durations, most), blank = self.model.transducer, self.model.blank
        frames, rows = joint.project_encoder(encoded), torch.arange(len(lengths)).to(lengths)
        skips, ids = lengths.new_tensor(durations), torch.full_like(lengths, blank)
        time = in_frame = lasting = torch.zeros_like(lengths)
        predicted, state = decoder.predict(ids[:, None], None, add_sos=False)
        predicted, turns = joint.project_prednet(predicted), [torch.stack([ids, time, time], 1)]
        while (is_active := time < lengths).any():
            now = frames[rows, time.minimum(lengths - 1), None]
            scores = joint.joint_after_projection(now, predicted)[:, 0, 0]
            ids = scores[:, : blank + 1].argmax(1).where(is_active, blank)
            if durations:
                lasting = skips[scores[:, blank + 1 :].argmax(1)]
            if not (is_blank := ids == blank).all():
                turns.append(torch.stack([ids, time, lasting], 1))
                following, next_state = decoder.predict(ids[:, None], state, add_sos=False)
                decoder.batch_replace_states_mask(state, next_state, is_blank)
                following, state = joint.project_prednet(following), next_state
                predicted = predicted.where(is_blank[:, None, None], following)
            skip = lasting.maximum(is_blank | (in_frame + 1 >= most))
            time, in_frame = time + skip, (in_frame + 1) * (skip == 0)
        return [path[path[:, 0] != blank] for path in torch.stack(turns, 1).cpu()]
