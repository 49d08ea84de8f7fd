"""A baseline: a small vision-language model that is asked for a caption."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image

from nocrek.common.hardware import has_bf16
from nocrek.common.hub import load_pretrained

_NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
_PROMPT = "Give a very short caption."  # Asked for a sentence, it begins with "In this image we can see".
_BATCH, _NEW_TOKENS = 8, 24


def _run(files: Sequence[Path], dtype: torch.dtype, name: str, prompt: str) -> tuple[list[str], float]:
    processor = load_pretrained("AutoProcessor", name, do_image_splitting=False, padding_side="left")
    model = load_pretrained("AutoModelForImageTextToText", name, dtype=dtype).eval()
    question = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    text, answers = processor.apply_chat_template(question, add_generation_prompt=True), []
    started = time.perf_counter()
    for start in range(0, len(files), _BATCH):
        images = [[Image.open(file).convert("RGB")] for file in files[start : start + _BATCH]]
        inputs = processor(text=[text] * len(images), images=images, padding=True, return_tensors="pt").to(dtype)
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=_NEW_TOKENS)
        answers += processor.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    # Only its first sentence is scored, which is to its advantage.
    return [answer.strip().partition(". ")[0] for answer in answers], len(files) / (time.perf_counter() - started)


def caption(files: Sequence[Path], name: str = _NAME, prompt: str = _PROMPT) -> tuple[list[str], float]:
    """Return the captions and the photos a second, in the faster of fp32 and bf16."""
    dtype = torch.float32
    if has_bf16(torch.device("cpu")):
        dtype = max((torch.float32, torch.bfloat16), key=lambda kind: _run(files[:_BATCH], kind, name, prompt)[1])
    return _run(files, dtype, name, prompt)
