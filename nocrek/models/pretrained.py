"""A pretrained image-text-to-text model, such as SmolVLM, that continues a sentence about a photo."""

import re
import threading
from collections.abc import Collection, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from nocrek.common.hardware import has_bf16
from nocrek.common.hub import load_pretrained
from nocrek.errors import MissingCheckpoint
from nocrek.language.grammar import can_follow_name
from nocrek.language.words import Phrase
from nocrek.models import smolvlm
from nocrek.vision.precision import asked_precision

if TYPE_CHECKING:
    from PIL.Image import Image

_PROMPT = "Provide a one-sentence caption for the provided image."
_MOST_TOKENS = 32
_BATCH = 16
_LONGEST_SIDE = 1024
# A continuation starts with a plain word, so that the sentence has a subject even if all names are cut from it.
_PLAIN_PIECE = re.compile(r" ?[a-z]+")
_JOINS = ("and", "or")


class Prompt(NamedTuple):
    image: "Image"
    opening: str
    """The start of the sentence."""
    request: str = ""
    """Is added to the question."""
    is_subject: bool = False
    """Whether the opening is a whole noun phrase, so that no noun may come next."""


class Continuation(NamedTuple):
    text: str
    finished: bool
    score: float


def reduced(image: "Image") -> "Image":
    """Shrink a large photo in place, so that a batch of prompts fits in memory."""
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image


def _load(checkpoint: str, device: torch.device) -> Any:
    asked, dtype = asked_precision("auto"), torch.float32
    if device.type == "cpu" and checkpoint in smolvlm.STATISTICS and asked in ("auto", "int8"):
        return smolvlm.load_in_int8(checkpoint)
    if device.type == "cuda" and asked != "fp32":
        dtype = torch.bfloat16 if has_bf16(device) else torch.float16
    return load_pretrained("AutoModelForImageTextToText", checkpoint, dtype=dtype).to(device)


class PretrainedWriter:
    def __init__(self, checkpoint: str, device: torch.device) -> None:
        self._processor = load_pretrained("AutoProcessor", checkpoint)
        if not (hasattr(self._processor, "image_processor") and getattr(self._processor, "chat_template", None)):
            raise MissingCheckpoint(f"{checkpoint}: a writer must be an image-text-to-text model with a chat template")
        self._processor.image_processor.do_image_splitting = False  # Tiles cost 17 times as much.
        if checkpoint in smolvlm.STATISTICS:
            self._processor.image_processor.do_resize = False  # It would go to 512 px by way of 2,048.
        self._model = _load(checkpoint, device).eval()
        self._tokenizer, self._lock = self._processor.tokenizer, threading.Lock()
        self._tokenizer.padding_side = "left"
        pieces = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        self._stops = [token for token, piece in enumerate(pieces) if piece == "."] + [self._tokenizer.eos_token_id]
        self._first = [token for token, piece in enumerate(pieces) if _PLAIN_PIECE.fullmatch(piece)]
        spelt = self._tokenizer.convert_ids_to_tokens(range(len(pieces)))  # With the mark of a word's start.
        words = {token: pieces[token].strip() for token in self._first if not spelt[token].isascii()}
        # "A keyboard and mouse" would become "Clicky and mouse".
        self._after_name = [token for token, word in words.items() if can_follow_name(word) and word not in _JOINS]

    def _prompt(self, request: str, opening: str, with_image: bool = True) -> str:
        content = [{"type": "image"}] * with_image + [{"type": "text", "text": f"{_PROMPT} {request}".strip()}]
        chat = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        return f"{chat}{'' if chat[-1].isspace() else ' '}{opening[:1].upper()}{opening[1:]}"

    def continuations(
        self, prompts: Sequence[Prompt], banned: Collection[Phrase], count: int
    ) -> list[list[Continuation]]:
        """Continue each prompt's opening up to a full stop, in `count` ways."""
        size, written = max(1, _BATCH // count), []
        with self._lock:  # A tokenizer keeps state, and one generation takes all cores anyway.
            for start in range(0, len(prompts), size):
                written += self._generate(prompts[start : start + size], banned, count)
        return [written[start : start + count] for start in range(0, len(written), count)]

    @torch.no_grad()
    def _generate(self, prompts: Sequence[Prompt], banned: Collection[Phrase], count: int) -> list[Continuation]:
        texts = [self._prompt(prompt.request, prompt.opening) for prompt in prompts]
        images = [[prompt.image] for prompt in prompts]
        inputs = self._processor(text=texts, images=images, padding=True, return_tensors="pt")
        length, rows = inputs.input_ids.shape[1], [prompt for prompt in prompts for _ in range(count)]

        def limit_first_token(tokens: Tensor, scores: Tensor) -> Tensor:
            if tokens.shape[1] > length:
                return scores
            allowed = torch.zeros_like(scores, dtype=torch.bool)
            for row, prompt in zip(allowed, rows, strict=True):
                row[self._after_name if prompt.is_subject else self._first] = True
            return scores.masked_fill(~allowed, -torch.inf)

        output = self._model.generate(
            **inputs.to(self._model.device, self._model.dtype),
            do_sample=False,
            max_new_tokens=_MOST_TOKENS,
            eos_token_id=self._stops,
            pad_token_id=self._tokenizer.eos_token_id,
            logits_processor=[limit_first_token],
            bad_words_ids=[self._tokens(" " + " ".join(phrase)) for phrase in banned] or None,
            num_beams=count,
            num_return_sequences=count,
            output_scores=True,
            return_dict_in_generate=True,
        )
        written = output.sequences[:, length:]
        stops = torch.isin(written, written.new_tensor(self._stops))
        scores = getattr(output, "sequences_scores", None)
        if scores is None:
            by_token = self._model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
            scores = by_token.masked_fill(stops.cumsum(1) > stops, torch.nan).nanmean(1)  # Without the padding.
        texts = [self._text_after(row.opening, tokens) for row, tokens in zip(rows, written.tolist(), strict=True)]
        return list(map(Continuation, texts, stops.any(1).tolist(), scores.tolist()))

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False).input_ids)

    def _text_after(self, opening: str, tokens: list[int]) -> str:
        # Some tokenizers drop the space before a text's first word, so the opening is decoded along with it.
        start = self._tokens(opening)
        text: str = self._tokenizer.decode(start + tokens, skip_special_tokens=True)
        return text[len(self._tokenizer.decode(start)) :].partition(".")[0]

    @torch.no_grad()
    def most_fluent(self, sentences: Sequence[str]) -> int:
        """Return the place of the sentence that the model finds likeliest as a caption, with no photo."""
        with self._lock:
            prompts = [self._prompt("", f"{sentence}.", with_image=False) for sentence in sentences]
            batch = self._tokenizer(prompts, padding=True, padding_side="right", return_tensors="pt")
            batch = batch.to(self._model.device)
            logits = self._model(input_ids=batch.input_ids, attention_mask=batch.attention_mask).logits[:, :-1]
        losses = torch.nn.functional.cross_entropy(logits.float().mT, batch.input_ids[:, 1:], reduction="none")
        return int((losses * batch.attention_mask[:, 1:]).sum(1).argmin())


open_writer = cache(PretrainedWriter)
"""Loads each checkpoint once in a process."""
