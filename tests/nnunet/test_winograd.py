import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from vesselseg.nnunet.winograd import convolve


@given(st.tuples(*[st.integers(1, 11)] * 3), st.sampled_from([(3, 3), (1, 3), (5, 3)]), st.booleans())
def test_it_equals_torchs_convolution_of_the_joined_parts(shape, in_plane, in_place):
    random = torch.Generator().manual_seed(0)
    parts = [torch.randn(*shape, channels, generator=random) for channels in (4, 3)]
    weight = torch.randn(4, 7, 3, *in_plane, generator=random)
    expected = F.conv3d(torch.cat(parts, -1).movedim(-1, 0), weight, padding="same").movedim(0, -1)
    out = parts[0] if in_place else torch.empty(*shape, 4)
    convolve(parts, weight, out)
    torch.testing.assert_close(out, expected, atol=5e-4, rtol=0)
