"""A pretrained image-text-to-text model, such as SmolVLM, that continues a sentence about a photo."""

import re
import threading
from collections.abc import Collection, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from nocrek.common.hub import load_pretrained
from nocrek.errors import MissingCheckpoint
from nocrek.language.grammar import can_follow_name
from nocrek.language.words import Phrase

if TYPE_CHECKING:
    from PIL.Image import Image

_PROMPT = "Provide a one-sentence caption for the provided image."
_MOST_TOKENS = 32
_LONGEST_SIDE = 1024
# A continuation starts with a plain word, so that the sentence has a subject even if all names are cut from it.
_PLAIN_PIECE = re.compile(r" ?[a-z]+")


class Continuation(NamedTuple):
    text: str
    finished: bool
    score: float


class PretrainedWriter:
    def __init__(self, checkpoint: str, device: torch.device) -> None:
        self._processor = load_pretrained("AutoProcessor", checkpoint)
        if not (hasattr(self._processor, "image_processor") and getattr(self._processor, "chat_template", None)):
            raise MissingCheckpoint(f"{checkpoint}: a writer must be an image-text-to-text model with a chat template")
        self._processor.image_processor.do_image_splitting = False  # Tiles cost 17 times as much.
        dtype = "auto" if device.type == "cuda" else torch.float32
        self._model = load_pretrained("AutoModelForImageTextToText", checkpoint, dtype=dtype).to(device).eval()
        self._tokenizer, self._lock = self._processor.tokenizer, threading.Lock()
        pieces = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        self._stops = [token for token, piece in enumerate(pieces) if piece == "."] + [self._tokenizer.eos_token_id]
        plain = {token for token, piece in enumerate(pieces) if _PLAIN_PIECE.fullmatch(piece)}
        self._not_first = sorted(set(range(len(pieces))) - plain)
        spelt = self._tokenizer.convert_ids_to_tokens(range(len(pieces)))  # With the mark of a word's start.
        words = {token: pieces[token].strip() for token in plain if not spelt[token].isascii()}
        follows = (token for token, word in words.items() if can_follow_name(word) and word != "or")
        self._not_after_name = sorted(set(range(len(pieces))).difference(follows))

    def _prompt(self, request: str, opening: str, with_image: bool = True) -> str:
        content = [{"type": "image"}] * with_image + [{"type": "text", "text": f"{_PROMPT} {request}".strip()}]
        chat = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        return f"{chat}{'' if chat[-1].isspace() else ' '}{opening[:1].upper()}{opening[1:]}"

    @torch.no_grad()
    def continuations(
        self, image: "Image", opening: str, request: str, is_subject: bool, banned: Collection[Phrase], count: int
    ) -> list[Continuation]:
        """Continue `opening` up to a full stop, in `count` ways. If it `is_subject`, no noun may come next."""
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        with self._lock:  # A tokenizer keeps state, and one generation takes all cores anyway.
            inputs = self._processor(text=[self._prompt(request, opening)], images=[[image]], return_tensors="pt")
            bad_words = [self._tokens(" " + " ".join(phrase)) for phrase in banned]
            output = self._model.generate(
                **inputs.to(self._model.device, self._model.dtype),
                do_sample=False,
                max_new_tokens=_MOST_TOKENS,
                eos_token_id=self._stops,
                pad_token_id=self._tokenizer.eos_token_id,
                begin_suppress_tokens=self._not_after_name if is_subject else self._not_first,
                bad_words_ids=bad_words or None,
                num_beams=count,
                num_return_sequences=count,
                output_scores=True,
                return_dict_in_generate=True,
            )
        written = output.sequences[:, inputs.input_ids.shape[1] :]
        scores = getattr(output, "sequences_scores", None)
        if scores is None:
            scores = self._model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True).mean(
                1
            )
        texts = [self._text_after(opening, tokens) for tokens in written.tolist()]
        finished = [int(tokens[-1]) in self._stops for tokens in written]
        return list(map(Continuation, texts, finished, scores.tolist()))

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
            batch: Any = self._tokenizer(prompts, padding=True, return_tensors="pt").to(self._model.device)
            logits = self._model(input_ids=batch.input_ids, attention_mask=batch.attention_mask).logits[:, :-1]
        losses = torch.nn.functional.cross_entropy(logits.float().mT, batch.input_ids[:, 1:], reduction="none")
        return int((losses * batch.attention_mask[:, 1:] * batch.attention_mask[:, :-1]).sum(1).argmin())


open_writer = cache(PretrainedWriter)
"""Loads each checkpoint once in a process."""
