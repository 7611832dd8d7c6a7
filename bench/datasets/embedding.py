"""Embeds sentences with a BERT-like model, as the mean of the token states at unit length."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scripts.command_line import UserError

_MAX_TOKENS = 128
_TOKENIZER_BATCH = 100_000

# The E5 models were trained with a prefix that tells a query from a passage.
_E5_FAMILY = re.compile(r"\be5-(small|base|large)\b")


def prefix(model_name: str, role: str) -> str:
    """Returns what the model expects before a text whose role is "query" or "passage"."""
    return f"{role}: " if _E5_FAMILY.search(Path(model_name).name) else ""


def embed(passages: Sequence[str], model_name: str) -> NDArray[np.float32]:
    """Returns [passage][dimension]. `model_name` is a name on the Hugging Face hub or a folder."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "true")
    try:
        import torch
        from transformers import AutoModel, AutoTokenizer
    except ImportError as error:
        raise UserError(f"{error}; run: scripts/setup.sh text") from error
    try:
        tokenizer = AutoTokenizer.from_pretrained(model_name).backend_tokenizer
        model = AutoModel.from_pretrained(model_name).eval()
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load the model {model_name}: {error}") from error
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    model.to(device, torch.float16 if on_gpu else torch.float32)
    tokens_per_batch = 2**17 if on_gpu else 2**12

    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    tokens: list[list[int]] = []
    for start in range(0, len(passages), _TOKENIZER_BATCH):
        encodings = tokenizer.encode_batch(passages[start : start + _TOKENIZER_BATCH])
        tokens += [encoding.ids for encoding in encodings]
    lengths = np.array([len(ids) for ids in tokens])

    # A batch holds passages of one length, so it needs neither padding nor a mask.
    vectors = np.empty((len(passages), model.config.hidden_size), np.float32)
    with torch.inference_mode():
        for length in np.unique(lengths).tolist():
            rows = np.flatnonzero(lengths == length)
            step = tokens_per_batch // length
            for batch in np.split(rows, range(step, len(rows), step)):
                ids = torch.from_numpy(np.array([tokens[row] for row in batch.tolist()]))
                mean = model(input_ids=ids.to(device)).last_hidden_state.float().mean(dim=1)
                vectors[batch] = torch.nn.functional.normalize(mean).cpu().numpy()
    return vectors
