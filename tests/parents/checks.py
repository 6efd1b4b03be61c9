"""What must hold for a model that is tuned from any family's stand-in."""

from contextlib import contextmanager
from pathlib import Path

from asrflow.base.files import read_json_lines
from asrflow.io.rows import read_rows
from tests.parents.stand_ins import FAMILIES
from tests.support.training import before_each_step

QUICK_EXPORT = ("export.decoder=greedy", "export.streaming_seconds=0", "export.written_form=false")


@contextmanager
def keeping_its_weights(family, parent):
    """Around a training: it starts from the parent, and a new head learns before the encoder."""
    from asrflow.acoustic.model.weights import weights_in

    stored, decoders, seen = weights_in(parent), FAMILIES[family][0], []
    head = "ctc_decoder" if len(decoders) > 1 else "decoder" if "ctc" in decoders else "joint"

    def is_the_parents(module, prefix):
        weights = module.state_dict().items()
        return all(weight.equal(stored[f"{prefix}.{name}"]) for name, weight in weights)

    def look(module, _):
        model, frozen_steps = module.model, module.job.trainer.freeze_encoder_steps
        assert bool(frozen_steps) == (not decoders)
        assert is_the_parents(model.encoder, "encoder") == (module.steps_done <= frozen_steps)
        own = getattr(model.nemo, "joint", model.nemo.decoder)
        if decoders:
            assert is_the_parents(own, head) == (module.steps_done == 0)
        seen.append([*own.parameters()][-1].detach().clone())

    with before_each_step(look):
        yield
    assert not seen[0].equal(seen[1])


def check_scores_and_export(cli, family, parent, made, root):
    """`made` is what `asrflow train --json` printed."""
    from nemo.collections.asr.models import ASRModel, EncDecCTCModelBPE

    decoders, scored = FAMILIES[family][0], Path(made["evaluate"]["path"], "dev.jsonl")
    rows, clips = [*read_json_lines(scored)], [row.load_audio() for row in read_rows(scored)]
    assert ("against_parent" in made["evaluate"]["metrics"]["dev"]) == bool(decoders)
    if decoders and "ctc" not in decoders:
        theirs = ASRModel.restore_from(str(parent)).transcribe(clips[:2], verbose=False)
        assert [each.text.split() for each in theirs] == [
            row["parent_text"].split() for row in rows[:2]
        ]

    export = cli("export", "--json", root, "--from", made["train"]["key"], *QUICK_EXPORT)
    assert export.json["export"]["metrics"]["max_logit_difference"] < 1e-3
    restored = ASRModel.restore_from(str(Path(export.json["export"]["path"], "model.nemo")))
    assert type(restored) is EncDecCTCModelBPE
    # NeMo keeps the double space of a lone word boundary.
    by_nemo = [each.text.split() for each in restored.transcribe(clips, verbose=False)]
    pairs = zip(by_nemo, (row["pred_text"].split() for row in rows), strict=True)
    assert not (different := [(a, b) for a, b in pairs if a != b]), different
