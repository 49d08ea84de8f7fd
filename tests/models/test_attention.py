import torch

from nocrek.models import transformer


def test_attention_never_uses_cudnn_and_leaves_torchs_setting_alone(monkeypatch):
    torch.backends.cuda.enable_cudnn_sdp(True)  # Two threads of an earlier test's server may have left it off.
    allowed, attend = [], transformer.scaled_dot_product_attention

    def watched(*arguments):
        allowed.append((torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cuda.mem_efficient_sdp_enabled()))
        return attend(*arguments)

    monkeypatch.setattr(transformer, "scaled_dot_product_attention", watched)
    layer, visible = transformer.Layer(8, 2, 16, 0.0), torch.ones(1, 1, 3, dtype=torch.bool)
    _, pair = layer(torch.randn(1, 3, 8), visible)
    layer.step(torch.randn(1, 8), torch.tensor([0]), torch.stack(pair), visible)
    assert allowed == [(False, True)] * 2
    assert torch.backends.cuda.cudnn_sdp_enabled()
