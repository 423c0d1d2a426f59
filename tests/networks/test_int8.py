import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_runs import dice

import vesselseg
from vesselseg.inference import loading
from vesselseg.networks.int8 import Int8Convolution, is_supported
from vesselseg.networks.layers import convolution

pytestmark = pytest.mark.skipif(not is_supported(), reason="needs an x86 CPU")


def both(features, kernel=(3, 3, 3), fill=None):
    layer = convolution(features.shape[1], 16, kernel, bias=True).requires_grad_(False)
    if fill:
        layer.weight.fill_(fill)
    return Int8Convolution(layer)(features), layer(features)


@given(
    shape=st.tuples(*[st.integers(1, 9)] * 3),
    kernel=st.sampled_from([(3, 3, 3), (1, 3, 3)]),
    gain=st.sampled_from([0, 0.01, 1, 300]),
    offset=st.sampled_from([-4, 0, 4]),
)
def test_it_gives_the_float_convolution_within_rounding(shape, kernel, gain, offset):
    torch.manual_seed(0)
    found, expected = both(gain * (torch.randn(2, 24, *shape) + offset), kernel)
    assert (found - expected).norm() <= 0.02 * expected.norm()


def test_the_largest_inputs_and_weights_do_not_overflow():
    torch.testing.assert_close(*both(torch.full((1, 32, 4, 4, 4), 5.0), fill=2), rtol=1e-4, atol=0)


def test_what_is_not_a_number_stays_so():
    features = torch.ones(1, 16, 4, 4, 4)
    features[0, 0, 0, 0, 0] = torch.nan
    assert both(features)[0].isnan().any()


def test_a_cpu_without_bfloat16_predicts_the_same_mask_in_8_bits(trained, monkeypatch):
    monkeypatch.setattr(loading, "choose_dtype", lambda *_: torch.float32)
    quick, exact = (
        vesselseg.load_model(trained.result.folder, device="cpu", precision=one) for one in ("auto", "fp32")
    )
    layers = [set(map(type, one.predictor.networks[0].modules())) for one in (quick, exact)]
    assert layers[0] - layers[1] == {Int8Convolution}
    scan = trained.dataset / "imagesTs" / "mra_ts_000_0000.nii.gz"
    assert dice(quick.predict(scan).mask, exact.predict(scan).mask) >= 0.995
