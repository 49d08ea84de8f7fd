"""The network that training starts from: a BERT checkpoint's, a new UpDown, or a trained model's with more words."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.common.hub import load_pretrained
from nocrek.data.boxes import box_features
from nocrek.data.shards import Split
from nocrek.decoding.lexicon import SPECIAL_WORDS, Lexicon
from nocrek.errors import NocrekError
from nocrek.language.words import plural_of
from nocrek.models.bundle import Model
from nocrek.models.nocrek import NetworkConfig, NocRek
from nocrek.models.transformer import Layer
from nocrek.models.updown import UpDown, UpDownConfig
from nocrek.training.input.statistics import Statistics
from nocrek.training.recipe import Recipe
from nocrek.vision.spec import ExtractorSpec

_POSITIONS = 40


def _load_bert(recipe: Recipe) -> tuple[Any, Any]:
    name = recipe.model.checkpoint
    bert, tokenizer = load_pretrained("AutoModel", name, dtype=torch.float32), load_pretrained("AutoTokenizer", name)
    if bert.config.model_type != "bert" or bert.config.hidden_act != "gelu":
        raise NocrekError(
            f"model.checkpoint: {name} does not have BERT's architecture (it is {bert.config.model_type})"
        )
    return bert, tokenizer


def _word_vectors(words: Sequence[str], bert: Any, tokenizer: Any) -> Tensor:
    """Return (words, width): the mean of each word's pieces in BERT's table."""
    table, split = bert.embeddings.word_embeddings.weight, tokenizer(list(words), add_special_tokens=False).input_ids
    return torch.stack([table[pieces or [tokenizer.unk_token_id]].mean(0) for pieces in split])


@torch.no_grad()
def initial_network(recipe: Recipe, found: Statistics, spec: ExtractorSpec) -> NocRek:
    bert, tokenizer = _load_bert(recipe)
    if recipe.model.layers > bert.config.num_hidden_layers:
        raise NocrekError(f"model.layers: {recipe.model.checkpoint} has only {bert.config.num_hidden_layers} layers")
    text = recipe.model.step_one_words, recipe.model.step_one_tags
    torch.manual_seed(recipe.seed)
    config = NetworkConfig(
        words=len(found.lexicon.words),
        feature_width=found.feature_width,
        regions=spec.regions,
        caption_regions=recipe.model.caption_regions,
        width=bert.config.hidden_size,
        heads=bert.config.num_attention_heads,
        inner=bert.config.intermediate_size,
        layers=recipe.model.layers,
        positions=max(_POSITIONS, recipe.decoding.max_words + 2, sum(text)),
        dropout=recipe.model.dropout,
        feature_dropout=recipe.model.feature_dropout,
        boxes=spec.has_boxes,
        keys=len(found.calibration.definition_mean) if recipe.model.keys else 0,
        masked=recipe.model.masked,
        step_one_text=text,
    )
    network, weights, embeddings = NocRek(config), bert.state_dict(), bert.embeddings
    for index, layer in enumerate(network.layers):
        assert isinstance(layer, Layer)
        layer.load_bert(weights, index)
    network.input_norm.load_state_dict(embeddings.LayerNorm.state_dict())
    positions = embeddings.position_embeddings.weight[: config.positions]
    network.position_table.weight[: len(positions)] = positions + embeddings.token_type_embeddings.weight[0]
    texts = [tokenizer.sep_token, tokenizer.unk_token, *found.lexicon.words[len(SPECIAL_WORDS) :]]
    network.word_table.weight.copy_(_word_vectors(texts, bert, tokenizer))
    network.photo_mean.copy_(found.calibration.photo_mean)
    if hasattr(network, "mask"):
        network.mask.copy_(embeddings.word_embeddings.weight[tokenizer.mask_token_id])
    if config.keys:  # Centred keys have no typical one.
        return network
    # "No object" starts as the typical name, at the length at which Adam's steps turn it slowly.
    typical = found.calibration.anchors.mean(0)
    network.no_object.copy_(typical / typical.norm() * config.feature_width**0.5)
    return network


def _class_means(split: Split) -> dict[str, Tensor]:
    """The mean feature (width,) of each class's annotated boxes."""
    sums: dict[str, tuple[Tensor, int]] = {}
    for tag, feature in box_features(split.examples(), split.manifest.extractor):
        total, count = sums.get(tag, (0, 0))
        sums[tag] = total + feature, count + 1
    if not sums:
        raise NocrekError(f"{split.folder}: vis2w learns from annotated boxes; prepare it with --boxes")
    return {tag: total / count for tag, (total, count) in sorted(sums.items())}


@torch.no_grad()
def initial_updown(recipe: Recipe, found: Statistics, split: Split) -> UpDown:
    """Make the untrained network. For vis2w, each annotated class gets the key of its mean box."""
    torch.manual_seed(recipe.seed)
    means = _class_means(split) if recipe.model.family == "vis2w" else {}
    config = UpDownConfig(
        words=len(found.lexicon.words),
        feature_width=found.feature_width,
        boxes=split.manifest.extractor.has_boxes,
        hidden=recipe.model.hidden,
        classes=tuple((name, plural_of(name)) for name in means),
        dropout=recipe.model.dropout,
    )
    network = UpDown(config)
    network.photo_mean.copy_(found.calibration.photo_mean)
    # Without the words' frequencies as biases, the LSTMs saturate to stand in for them, and learn little else.
    total = found.word_counts.total()

    def log_shares(texts: Iterable[str]) -> Tensor:
        return torch.tensor([math.log((1 + found.word_counts[text.split()[-1]]) / total) for text in texts])

    network.output.bias.copy_(log_shares(found.lexicon.words))
    if means:
        network.class_bias.copy_(log_shares(text for pair in config.classes for text in pair))
        network.class_keys.copy_(normalize(torch.stack(list(means.values())) - network.photo_mean, dim=-1))
    return network


@torch.no_grad()
def with_words(model: Model, recipe: Recipe, found: Statistics) -> Model:
    """Append the captions' new words to a trained model's lexicon, and add up the counts of familiar phrases."""
    old, weights = model.lexicon, model.network.state_dict()
    added = [word for word in found.lexicon.words if word not in old.ids]
    if added:
        vectors, width = _word_vectors(added, *_load_bert(recipe)), model.network.config.width
        if vectors.shape[1] != width:
            raise NocrekError(
                f"model.checkpoint: {recipe.model.checkpoint} is {vectors.shape[1]} wide and the model {width}; "
                "name the checkpoint that the model was trained from"
            )
        weights["word_table.weight"] = torch.cat([weights["word_table.weight"], vectors])
        # Most words are rare, so the median is a rare word's bias.
        weights["word_bias"] = torch.cat([weights["word_bias"], weights["word_bias"].median().expand(len(added))])
    lexicon = Lexicon((*old.words, *added), dict(Counter(old.familiar) + Counter(found.lexicon.familiar)))
    network = replace(model.network.config, words=len(lexicon.words)).network()
    network.load_state_dict(weights)
    held_out = {
        word: forms for word, forms in model.settings.held_out.items() if found.word_counts.keys().isdisjoint(forms)
    }
    settings = replace(
        model.settings, network=network.config, retrieval=recipe.retrieval, decoding=recipe.decoding, held_out=held_out
    )
    return Model(settings, lexicon, model.calibration, network)
