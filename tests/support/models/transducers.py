"""Transducers that transcribe the demo, made from its CTC model with no training."""

import math

from tests.support.export import MODULES
from tests.support.models.demo import MODEL

# More than any logit, to hold a unit of the joint above or below its ReLU.
_LIFT = 200.0


def write_transducer(kind, folder):
    """`rnnt`, `tdt` or `hybrid`. Its joint gives CTC's scores, but never a piece twice running."""
    import torch
    from nemo.collections.asr import models
    from omegaconf import OmegaConf

    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.tokenizer.loading import tokenizer_files, write_tokenizer

    ctc = AcousticModel.restore(MODEL)
    write_tokenizer(tokenizer_files(MODEL), folder)
    sections, size = OmegaConf.to_container(ctc.nemo.cfg), ctc.blank + 1
    config = {name: sections[name] for name in ("sample_rate", "preprocessor", "encoder")} | {
        "tokenizer": {"dir": str(folder), "type": "bpe"},
        "model_defaults": {"enc_hidden": ctc.encoder.d_model, "pred_hidden": size},
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "prednet": {"pred_hidden": size, "pred_rnn_layers": 1},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "jointnet": {"joint_hidden": 2 * size, "activation": "relu"},
        },
        "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 1}},
        "loss": {"loss_name": "pytorch"},
    }
    if kind == "tdt":
        config["joint"]["num_extra_outputs"] = 2
        config["decoding"] |= {"model_type": "tdt", "durations": [0, 1]}
        config["loss"] = {"loss_name": "tdt_pytorch", "tdt_pytorch_kwargs": {"durations": [0, 1]}}
    if kind == "hybrid":
        config["aux_ctc"] = {"decoder": sections["decoder"]}
        nemo = models.EncDecHybridRNNTCTCBPEModel(OmegaConf.create(config))
        nemo.ctc_decoder.load_state_dict(ctc.ctc_head.state_dict())
    else:
        nemo = models.EncDecRNNTBPEModel(OmegaConf.create(config))
    nemo.encoder.load_state_dict(ctc.encoder.state_dict())
    nemo.requires_grad_(False)
    for weight in (*nemo.decoder.parameters(), *nemo.joint.parameters()):
        weight.zero_()
    eye, joint, head = (
        torch.eye(size),
        nemo.joint,
        ctc.ctc_head.decoder_layers[0].requires_grad_(False),
    )
    # The LSTM forgets all, and passes on the last token.
    lstm = nemo.decoder.prediction["dec_rnn"].lstm
    nemo.decoder.prediction["embed"].weight[:-1] = eye[:-1]
    lstm.weight_ih_l0[2 * size : 3 * size] = 10 * eye
    lstm.bias_ih_l0[:] = torch.tensor([10.0, -10.0, 0.0, 10.0]).repeat_interleave(size)
    # The second half of the units swaps the last token's score with the blank's, if it is higher.
    against_blank = eye - eye[-1]
    units = torch.cat([eye, against_blank])
    joint.enc.weight[:] = units @ head.weight[:, :, 0]
    joint.enc.bias[:] = units @ head.bias + torch.tensor([_LIFT, -_LIFT]).repeat_interleave(size)
    joint.pred.weight[size:] = _LIFT / math.tanh(1) * eye
    joint.joint_net[-1].weight[:size] = torch.cat([eye, -against_blank.T], 1)
    # A TDT always moves on by one frame.
    joint.joint_net[-1].bias[size + 1 :] = 20
    nemo.save_to(path := str(folder / f"{kind}.nemo"))
    return path
