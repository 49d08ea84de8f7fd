"""A captioning replica: it gathers requests into batches, and captions each batch from one snapshot."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from PIL import Image
from ray import serve

from nocrek.captioning.caption import Caption
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.records import Upload
from nocrek.errors import NocrekError
from nocrek.language.words import article_for, holds, number_forms, split_words
from nocrek.serving.deployments.actor import revision_of
from nocrek.serving.deployments.calls import answering, call, listen_on_this_node_only
from nocrek.serving.deployments.lanes import Lanes
from nocrek.serving.settings import BATCH, ServerSettings
from nocrek.vision.photo import Photo
from nocrek.vocabulary.vocabulary import Part, Vocabulary

Task = tuple[Photo, CaptionOptions]
Result = dict[str, Any] | NocrekError


def _load(settings: ServerSettings) -> Pipeline:
    device = None if settings.device == "auto" else settings.device
    pipeline = Pipeline.open(settings.model, None, device, settings.writer)
    pipeline.encoder.extractor.scenes([Image.new("RGB", (64, 64))])  # A replica that can't caption must not start.
    article_for("warm-up")
    return pipeline


class Captioning:
    def __init__(self, settings: ServerSettings, threads: int, knowledge: Any) -> None:
        listen_on_this_node_only()
        # Two decoders bound the memory that huge photos can take.
        self._decoders, self._lanes = ThreadPoolExecutor(2), Lanes(threads)
        self._pipeline = self._lanes.whole.submit(_load, settings).result()
        self._knowledge = knowledge
        self._vocabulary, self._syncing = Vocabulary(0), asyncio.Lock()

    async def _latest(self) -> Vocabulary:
        """Fetch the latest vocabulary. Each batch asks after its requests came, so it sees every earlier write."""
        async with self._syncing:
            held = {segment.id: segment for segment, _ in self._vocabulary.parts}
            if news := await call(self._knowledge.snapshot, revision_of(self._vocabulary), list(held)):
                version, parts = news
                device = self._pipeline.device
                whole = (Part(held[new] if isinstance(new, str) else new.to(device), hidden) for new, hidden in parts)
                self._vocabulary = Vocabulary(version, tuple(whole))
            return self._vocabulary

    @answering
    async def ready(self) -> int:
        # Shielded, or a probe that gives up would cancel the load of a large snapshot each time.
        return (await asyncio.shield(self._latest())).version

    @answering
    async def caption(self, photo: Upload, options: CaptionOptions) -> Result:
        # Decoded before it joins a batch, so that a bad image fails alone.
        opened = await asyncio.wrap_future(self._decoders.submit(self._pipeline.open_photo, photo))
        result: Result = await self._batched((opened, options))
        return result

    @serve.batch(max_batch_size=BATCH, batch_wait_timeout_s=0.01, max_concurrent_batches=2)
    async def _batched(self, tasks: list[Task]) -> Sequence[Result]:
        vocabulary = await self._latest()
        on_cpu = self._pipeline.device.type == "cpu"
        results = await self._lanes.run(lambda some: self._caption_all(some, vocabulary), tasks, on_cpu)
        served = {"batch": len(tasks), "replica": serve.get_replica_context().replica_id.unique_id}
        return [result | served if isinstance(result, dict) else result for result in results]

    def _caption_all(self, tasks: list[Task], vocabulary: Vocabulary) -> list[Result]:
        results: dict[int, Result] = {}
        for options in {options for _, options in tasks}:
            places = [place for place, task in enumerate(tasks) if task[1] == options]
            photos = [tasks[place][0] for place in places]
            results |= zip(places, self._caption_alike(photos, options, vocabulary), strict=True)
        return [results[place] for place in range(len(tasks))]

    def _caption_alike(self, photos: list[Photo], options: CaptionOptions, vocabulary: Vocabulary) -> list[Result]:
        try:
            captions = self._pipeline.run(photos, self._pipeline.constraints(options, vocabulary))
        except NocrekError as error:
            if len(photos) == 1:
                return [error]
            return [self._caption_alike([photo], options, vocabulary)[0] for photo in photos]
        model = self._pipeline.model.id
        return [
            asdict(result) | {"met": _met(result, vocabulary), "model": model}
            if isinstance(result, Caption)
            else result
            for result in captions
        ]


def _met(caption: Caption, vocabulary: Vocabulary) -> list[str]:
    """List the forced words that the finished text holds, in either number."""

    def is_said(word: str) -> bool:
        row = vocabulary.find(word)
        forms = number_forms(word) if row is None else vocabulary.entry(row).forms
        return holds(split_words(caption.caption), {split_words(word), *forms})

    return [word for word in caption.forced if is_said(word)]
