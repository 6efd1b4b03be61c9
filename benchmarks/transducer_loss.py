"""The TDT loss and its gradient beside transformers', with a joint like Parakeet v3's, in bf16."""

import sys
import time

from benchmarks.measure import measure

PIECES, WIDTH, DURATIONS = 8192, 640, [0, 1, 2, 3, 4]
FRAMES_A_SECOND, TOKENS_A_SECOND = 12.5, 4


def cpu_seconds(side: str, seconds: int) -> float:
    import torch
    from torch import nn
    from transformers.loss.loss_tdt import tdt_loss

    from asrflow.acoustic.heads.transducer_loss import transducer_loss

    torch.manual_seed(0)
    torch.set_num_threads(1)
    frames, lengths = (torch.tensor([int(n * seconds)]) for n in (FRAMES_A_SECOND, TOKENS_A_SECOND))
    joint = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, PIECES + 1 + len(DURATIONS)))
    encoded, predicted = (
        torch.randn(1, int(count), WIDTH, dtype=torch.bfloat16, requires_grad=True)
        for count in (frames, lengths + 1)
    )
    tokens, started = torch.randint(PIECES, (1, int(lengths))), time.process_time()
    with torch.autocast("cpu", torch.bfloat16):
        if side == "asrflow":
            loss = transducer_loss(joint, encoded, frames, predicted, tokens, lengths, DURATIONS)
        else:
            logits = joint(encoded[:, :, None] + predicted[:, None]).split(PIECES + 1, -1)
            loss = tdt_loss(*logits, tokens, frames, lengths, PIECES, DURATIONS, reduction="sum")
    loss.backward()
    return time.process_time() - started


def main() -> None:
    for seconds in (5, 20):
        for side in ("asrflow", "transformers"):
            run = measure([sys.executable, "-m", "benchmarks.transducer_loss", side, seconds])
            print(f"{side}, a row of {seconds} s: {float(run.stdout):.2f} s, {run.peak_mb:,.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:]:
        cpu_seconds(sys.argv[1], 1)  # torch imports more of itself at the first call
        print(cpu_seconds(sys.argv[1], int(sys.argv[2])))
    else:
        main()
