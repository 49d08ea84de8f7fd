import copy
import json
import math
from itertools import permutations

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.decoding.beam import DEAD, DecodingConfig, beam_search
from nocrek.models.bundle import Model
from nocrek.models.cached import CachedDecoder
from nocrek.models.matching import deferred_hungarian_loss, pad_targets
from nocrek.models.nocrek import NetworkConfig, NocRek, Prefix
from nocrek.models.transformer import Layer

CONFIG = NetworkConfig(9, 12, regions=5, caption_regions=3, width=16, heads=4, inner=24, layers=2, positions=12)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return NocRek(CONFIG).eval().requires_grad_(False)


@pytest.fixture
def prefix():
    scores = torch.tensor([[3.0, 1.0, -2.0], [5.0, -math.inf, -math.inf]])
    new, roots = torch.tensor([[False, True, False], [True, False, False]]), torch.randint(6, 9, (2, 3, 2, 2))
    return Prefix(torch.randn(2, 5, 12), torch.randn(2, 3, 12), scores, new, roots, -torch.rand(2, 3, 2))


def test_cached_decoding_equals_uncached(network, prefix):
    def uncached(history, parents):
        hypotheses = history.shape[1]
        repeated = Prefix(*(tensor.repeat_interleave(hypotheses, 0) for tensor in vars(prefix).values()))
        tokens = history.flatten(0, 1)
        logits = network(repeated, tokens, torch.arange(tokens.shape[1]).expand_as(tokens))
        return logits[:, -1].log_softmax(-1).unflatten(0, (2, hypotheses))

    cached, lengths = CachedDecoder(network, prefix), []

    def compared(history, parents):
        log_probs = cached(history, parents)
        alive = parents != DEAD
        torch.testing.assert_close(log_probs[alive], uncached(history, parents)[alive], atol=1e-5, rtol=1e-5)
        lengths.append(history.shape[-1])
        return log_probs

    constraints = torch.tensor([[[9, 10], [4, 4]], [[9, 10], [5, 5]]])
    config = DecodingConfig(beam=3, max_words=8, length_penalty=1)
    assert beam_search(compared, constraints, config)[0] == beam_search(uncached, constraints, config)[0]
    assert max(lengths) >= 6


def test_captions_that_share_a_prefix_do_not_see_each_other(network, prefix):
    first, second = torch.tensor([[0, 3, 9, 4]] * 2), torch.tensor([[0, 5, 10]] * 2)
    positions = [torch.arange(tokens.shape[1]).expand_as(tokens) for tokens in (first, second)]
    packed = network(prefix, torch.cat([first, second], 1), torch.cat(positions, 1))
    alone = torch.cat([network(prefix, first, positions[0]), network(prefix, second, positions[1])], 1)
    torch.testing.assert_close(packed, alone, atol=1e-5, rtol=1e-5)


def test_step_one_starts_as_the_identity(network, prefix):
    regions = torch.nn.functional.normalize(prefix.regions, dim=-1)
    torch.testing.assert_close(network.region_features(regions), regions)


def test_a_layer_computes_what_berts_does(tiny_checkpoints):
    from transformers import BertModel

    bert, layer, x = (
        BertModel.from_pretrained(tiny_checkpoints[1]).eval(),
        Layer(32, 4, 64, 0.0),
        torch.randn(2, 6, 32),
    )
    layer.load_bert(bert.state_dict(), 1)
    torch.testing.assert_close(layer(x, None)[0], bert.encoder.layer[1](x), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("targets", [[], [2], [0, 3], [4, 1, 2, 0]])
def test_the_hungarian_loss_is_the_least_over_all_assignments(targets):
    logits = 3 * torch.randn(1, 4, 6, generator=torch.Generator().manual_seed(len(targets)))
    log_probs = logits[0].log_softmax(-1).tolist()
    least = min(
        -sum((0.1 if wanted == 5 else 1) * region[wanted] for region, wanted in zip(log_probs, order, strict=True)) / 4
        for order in permutations(targets + [5] * (4 - len(targets)))
    )
    assert float(deferred_hungarian_loss(logits, [targets], 0.1)()) == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("ratio", [0, 0.15, 1])
def test_the_padding_ratio_is_the_share_of_random_entries(ratio):
    rng = np.random.default_rng(0)
    padded = [pad_targets([7, 3], 14, 40, ratio, rng) for _ in range(2000)]
    assert all(row[:2] == [7, 3] and len(set(row)) == len(row) <= 14 for row in padded)
    assert np.mean([len(row) - 2 for row in padded]) / 12 == pytest.approx(ratio, abs=0.005)


def objective_of(job):
    return job.objective(torch.device("cpu"))


def test_the_objective_falls_and_reaches_every_weight(job):
    objective, batch = objective_of(job), next(job.train.shards())
    optimizer, history = torch.optim.Adam(objective.parameters(), 3e-3), []
    for _ in range(40):
        optimizer.zero_grad()
        losses = objective(batch, (0, 0))
        losses["loss"].backward()
        optimizer.step()
        history.append({name: loss.item() for name, loss in losses.items()})
    assert history[-1]["caption"] < history[0]["caption"] / 2
    assert history[-1]["retrieval"] < history[0]["retrieval"]
    # A weight without a gradient on one rank would crash ZeRO 1.
    assert [name for name, weights in objective.named_parameters() if not weights.grad.any()] == []


def test_the_objective_in_bf16_is_close_to_fp32(job):
    objective, batch = objective_of(job), next(job.train.shards())
    exact = objective(batch, (0, 0))["caption"].item()
    losses = objective.bfloat16()(batch, (0, 0))
    losses["loss"].backward()
    assert losses["caption"].item() == pytest.approx(exact, rel=0.05)


def test_mixed_precision_keeps_fp32_weights_and_is_for_training_alone(job):
    objective, batch = objective_of(job).train(), next(job.train.shards())
    exact = objective(batch, (0, 0))["caption"].item()
    objective.network.mixed_precision = True
    assert objective.eval()(batch, (0, 0))["caption"].item() == exact
    losses = objective.train()(batch, (0, 0))
    losses["loss"].backward()
    assert 0 < abs(losses["caption"].item() - exact) < 0.02 * exact
    assert {weights.grad.dtype for weights in objective.parameters()} == {torch.float32}


def test_a_batchs_loss_is_the_mean_of_its_photos_own(job):
    objective, batch = objective_of(job), list(job.train.examples())[:19]
    alone = torch.stack([objective([photo], (0, 0))["caption"] for photo in batch])
    torch.testing.assert_close(objective(batch, (0, 0))["caption"], alone.mean())


def test_a_damaged_model_is_refused(job, tmp_path):
    folder = tmp_path / "model"
    job.model.save(Location.parse(folder))
    assert Model.load(folder).settings == job.model.settings
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "weights.safetensors").items()}
    del weights["head.bias"]
    save_file(weights, folder / "weights.safetensors")
    with pytest.raises(NocrekError, match=r"head\.bias is missing"):
        Model.load(folder)
    (folder / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(NocrekError, match="damaged weights"):
        Model.load(folder)
    (folder / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(NocrekError, match="format version 99"):
        Model.load(folder)


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="only x86 CPUs have packed matrices")
def test_a_packed_network_gives_the_same_logits_and_its_copy_is_plain(network, prefix):
    tokens, positions = torch.tensor([[0, 3, 9], [0, 4, 2]]), torch.arange(3).expand(2, -1)
    plain = network.half().float()(prefix, tokens, positions)
    network.pack()
    unpacked = copy.deepcopy(network)
    for own in (network, unpacked):
        own.head.weight.zero_()  # Only a network that reads its packed copy can miss this.
    with torch.no_grad():
        torch.testing.assert_close(network(prefix, tokens, positions), plain)
        assert not torch.allclose(unpacked(prefix, tokens, positions), plain, atol=0.01)
