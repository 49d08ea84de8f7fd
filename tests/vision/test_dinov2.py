"""DINOv2 as an extractor, with random weights in the real format."""

import torch
from PIL import Image
from transformers import Dinov2Config, Dinov2Model

from nocrek.vision.extractors import open_extractor, spec_of


def test_a_cell_sees_its_own_part_of_the_photo(tmp_path):
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(tmp_path)
    extractor = open_extractor(spec_of(str(tmp_path), 384), torch.device("cpu"))
    plain = Image.new("RGB", (300, 200), "blue")
    marked = plain.copy()
    marked.paste("red", (150, 0, 300, 100))
    regions = extractor.scenes([plain, marked]).regions.float()
    assert regions.shape == (2, extractor.spec.regions, 32)
    quarters = (regions[0] - regions[1])[1:5].norm(dim=-1)
    assert quarters.argmax() == 1  # Top right, as in `corners_of`.
    torch.testing.assert_close(extractor.examples([marked])[0].float(), regions[1, 0], atol=1e-3, rtol=0)
