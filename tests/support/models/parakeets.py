"""Tiny random Parakeets, as transformers itself writes them."""

import sentencepiece

from tests.parents.stand_ins import demo_texts, write_pieces

KINDS = ("ctc", "rnnt", "tdt")


def write_parakeet(kind, folder):
    """Returns the model and its feature extractor. All but the CTC one are shaped like v3."""
    import torch
    import transformers as hf
    from transformers.convert_slow_tokenizer import ParakeetConverter

    pieces = write_pieces(folder.with_name(f"{folder.name}-pieces"), demo_texts(), size=60)
    size = len(sentencepiece.SentencePieceProcessor(str(pieces / "tokenizer.model")))
    tokenizer = ParakeetConverter(str(pieces / "tokenizer.model")).converted()
    bands, is_ctc = (80, True) if kind == "ctc" else (128, False)
    encoder = hf.ParakeetEncoderConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2,
        subsampling_conv_channels=8, num_mel_bins=bands, initializer_range=0.3,
        attention_bias=is_ctc, convolution_bias=is_ctc, scale_input=is_ctc,
    )  # fmt: skip
    shared = {"encoder_config": encoder, "vocab_size": size + 1, "initializer_range": 0.3}
    torch.manual_seed(0)
    if is_ctc:
        model = hf.ParakeetForCTC(hf.ParakeetCTCConfig(**shared, pad_token_id=size))
    else:
        config = {"rnnt": hf.ParakeetRNNTConfig, "tdt": hf.ParakeetTDTConfig}[kind](
            **shared, decoder_hidden_size=16, blank_token_id=size, max_symbols_per_step=2
        )
        model = {"rnnt": hf.ParakeetForRNNT, "tdt": hf.ParakeetForTDT}[kind](config)
        model.decoder.embedding.weight.data[size] = 0  # NeMo's blank is the embedding's padding
    for name, buffer in model.named_buffers():
        if "running_" in name:
            buffer.uniform_(0.5, 1.5)
    model.save_pretrained(folder)
    # As NVIDIA's has it, though the file holds float32.
    model.config.dtype = "bfloat16"
    model.config.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (extractor := hf.ParakeetFeatureExtractor(feature_size=bands)).save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return model.eval(), extractor
