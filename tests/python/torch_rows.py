"""PyTorch's ops, as lines of code. The last statement of a line gives its results.

x and y are [b, 4, 6], p is positive, i and j hold integers, m is a mask and k holds indices below
4, all of that shape. v is [6], w is [5, 6], and s has rank 0. im is [b, 4, h, w] and seq [b, 4, h].
"""

FAMILIES = {
    "arithmetic": """
        x + y, x - 2, 2 - x, x * y, x / p, 3 / p, -x, +x, x**2, p**x, 2**x, x**3, p**-0.5
        torch.add(x, y, alpha=2), torch.sub(x, 3, alpha=0.5), torch.rsub(x, y, alpha=3)
        (x // p).detach(), x % p, x.fmod(p)
        x.div(p, rounding_mode="floor"), x.div(p, rounding_mode="trunc")
        i // -3, i % -3, i.fmod(3), i.div(-2, rounding_mode="trunc"), i / 2, i**2, i * j - 1
        x.addcmul(y, p, value=2), x.addcdiv(y, p), x.lerp(y, 0.3), x.lerp(y, p)
        x.maximum(y), x.minimum(y), torch.max(x, y), x.fmax(x.log().detach()), x.fmin(y)
        x.clamp(-0.5, 0.5), x.clamp(min=y), x.clamp_min(0.1), x.clamp_max(0), i.clamp(-1, 2.5)
        x.atan2(y), x.hypot(y), x.logaddexp(y), x.xlogy(p), x.copysign(y), p.float_power(2)
        torch.where(m, x, y), torch.where(m, 1.5, i), torch.where(m, 1, 0), x.where(m, 0)
        x.masked_fill(m, float("-inf")).exp(), i.masked_fill(m, 7), x.masked_fill(m, s)
        (i / j).nan_to_num(), (i / j).nan_to_num(1, 2, 3), (i / j).isposinf(), (i / j).isnan()
        x < y, x <= 0, x > s, i >= 0.5, i == j, i != 1, x.isclose(y, atol=0.5), x.signbit()
        m & (x > 0), m | (x > 0), m ^ True, ~m, ~i, i & j, i << 2, i >> 1, x.logical_and(i)
        x.abs(), x.sign(), x.square(), p.reciprocal(), p.sqrt(), p.rsqrt(), x.exp(), x.exp2()
        x.expm1(), p.log(), p.log1p(), p.log2(), p.log10(), x.sigmoid().logit(0.2)
        x.erf(), x.erfc(), (x.tanh() / 2).erfinv(), torch.special.ndtr(x), x.sinc(), x.deg2rad()
        x.floor(), x.ceil(), x.trunc(), x.frac()
        x.round(), x.round(decimals=1), i.floor(), i.round()
        x.sin(), x.cos(), (x / 4).tan(), (x / 5).asin(), (x / 5).acos(), x.atan(), i.sin()
        x.sinh(), x.cosh(), x.tanh(), x.asinh(), (p + 1).acosh(), (x / 5).atanh()
    """,
    "promotion": """
        x.half() + s, x.half() * 2.5, x.half() + y, x.double() + s, x + s.double(), i + s.double()
        i.int() + i.sum(), i.int() * 2, i * 0.5, m + 1, m + m, m * x, i.to(torch.int8) + i.int()
        m.to(torch.uint8) * 200 + 100, i.int() < 2**40 + j, x.bfloat16() * y.half()
        i.int().sum(), m.sum(1), m.cumsum(1)
        i.sum(dtype=torch.float32), x.half().softmax(1, torch.float)
        x.long(), x.bool(), i.type_as(x), x.to(i), x.to("cpu", torch.float64), x.view(torch.int32)
        torch.ops.aten.to.dtype_layout(x, dtype=torch.float64)
        torch.cat([i, x]), torch.stack([m, i]), x * x.shape[0]
        x / x.shape[0] ** 0.5, i + x.shape[0]
        x.half() * x.shape[0], i.int() * x.shape[0], i * (x.shape[0] / 2)
        x.shape[0] // 2, x.numel()
        x + max(x.shape[0], 4), x[: (x.shape[0] + 1) // 2], x + torch.sym_int(x.shape[0] * 0.7)
    """,
    "activations": """
        x.relu(), F.relu6(5 * x), F.hardtanh(x), F.hardtanh(i, -1, 2), F.leaky_relu(x, 0.2)
        F.prelu(x, v[:4]), F.rrelu(x), F.threshold(x, 0.1, 5), F.elu(x, 2), F.celu(x, 2), F.selu(x)
        F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), x.sigmoid()
        F.hardsigmoid(3 * x), F.hardswish(3 * x), F.logsigmoid(x), F.softsign(x), F.tanhshrink(x)
        F.softplus(x), F.softplus(x, 2, 1), F.hardshrink(x), F.softshrink(x, 0.2), F.glu(x, 1)
        x.softmax(1), x.log_softmax(-1), F.softmin(x, 0), s.softmax(0), F.normalize(x, dim=2)
    """,
    "views": """
        x.view(-1, 8), x.reshape(x.shape[0], 2, -1), x.view_as(y.flatten(1)), x.mT.reshape(-1)
        x.flatten(), x.flatten(1), s.flatten(), x.unflatten(2, (2, -1)), x[:1, :1].squeeze()
        x.flatten(0, 1).unflatten(0, (x.shape[0], 4)), im.flatten(2).view(im.shape)
        x.unsqueeze(-1), x[:, :1].squeeze(1), x.squeeze(2), x[:, :1, :1].squeeze((1, 2)), s[None]
        x.permute(2, 0, 1), x.transpose(0, -1), w.t(), w.T, v.t(), x.movedim(0, 2), x.swapaxes(1, 2)
        w.H, x.mH
        im.movedim((0, 1), (3, 0)), x.contiguous(), x.mT.contiguous(), x.clone(), x.detach()
        x[1], x[-1], x[:, -1], x[..., 1:5:2], x[:, -3:], x[:, :100], x[:, 3:1], x[x.shape[0] - 1]
        x.narrow(2, 1, 3), x.narrow(2, -2, 2), im[..., : im.shape[-1] // 2], x[:, None, ..., 0]
        x.split(4, 2), x.split([1, 3], 1), x.chunk(2, 1), x.chunk(3, 1), x.unbind(1)
        x.tensor_split(4, 2), x.tensor_split([1, 3], 1), im.split([2, im.shape[2] - 2], 2)
        v.expand(x.shape[0], -1), v.expand_as(x), s.broadcast_to(im.shape), x.unfold(2, 3, 2)
        x.diagonal(0, 1, 2), x.diagonal(-1, 2, 1), w.diagonal(2), w.as_strided((2, 3), (7, 2), 1)
        w.t().as_strided((3,), (2,)), x.slice_scatter(y[:, :2], 1, 1, 3)
        x.select_scatter(v.expand(4, 6), 0, -1)
        w.diagonal_scatter(v[:5])
    """,
    "in_place": """
        z = x.clone(); z += y; z.mul_(2).relu_(); z
        z = x.clone(); z[:, 1:3] = 0; z[0] += 1; z[..., -1] = v[:4]; z
        z = x.clone(); a = z[:, 0]; z.neg_(); a
        z = x.clone(); a = z.view(-1, 6); b = z.mT; a[1].zero_(); b[:, 2].fill_(s); a, b, z
        z = x.detach() * 1; a, b = z.chunk(2, 2); a *= 2; b.sigmoid_(); a + b, z
        z = x.detach() * 1; z.unbind(1)[2].add_(1); z.permute(2, 0, 1)[1:, 0].copy_(s); z
        z = x * 1; z.reshape(-1)[0] = 9; z.mT.reshape(-1)[1] = 8; z.flatten(1)[:, 2] = 7; z
        z = x * 1; z.contiguous().add_(1); z.mT.contiguous().add_(2); z
        z = x * 1; z.float().add_(4); z.double().add_(8); z
        z = w * 1; z.diagonal().mul_(3); z.unsqueeze_(0); z.squeeze_(0); z.t_(); z
        z = x * 1; z[m] = 0; z.masked_fill_(y > 1, 2); z.clamp_(max=1.5); z
        z = x * 1; z[:, [0, 2]] = y[:, :2]; z[:, :, k[0, 0, :1]] += 1; z
        z = m.clone(); z &= x > 0; z |= y > 1; z
        z = x.half(); z += y; z
        z = x.new_zeros(7, 7); z[:-3, :-3] = 1; z[-3:-1, 2:] = 2; z[-1:, -1:] = 3; z.view(-1) * s
        z = torch.empty_like(x); z.copy_(v); z.transpose_(1, 2); z
        z = w * 1; z.tril_(1); z
        z = torch.empty_like(i); torch.add(i, j, out=z); z
        z = v * 1; torch.atleast_2d(z).add_(1); z[::2].ravel().add_(2); z.ravel().add_(4); z
        z = x + y; z.detach().round_(); z.detach()[:, 0] = 2; z * y
    """,
    "creation": """
        torch.zeros(x.shape[0], 2), torch.ones(()), torch.full((2, x.shape[0]), 3), x.new_ones(3)
        torch.zeros_like(i), torch.ones_like(x, dtype=torch.bool), torch.full_like(x, x.shape[0])
        i.new_full((2,), 2.5), torch.tensor([1.5, 2]) * s, torch.scalar_tensor(2), x.new_zeros(())
        torch.arange(x.shape[0]), torch.arange(1, 2, 0.25)
        torch.arange(x.shape[0], 0, -2, dtype=torch.half)
        torch.linspace(-1, 1, 5), torch.linspace(0, 1, 1), torch.logspace(0, 2, 3), torch.eye(3, 4)
        torch.eye(x.shape[0]), F.one_hot(k, 5), torch.hann_window(6), torch.hamming_window(5, False)
        torch.blackman_window(7)
    """,
    "joining": """
        torch.cat([x, y], -1), torch.cat([x.new_zeros(0), x], 1), torch.stack([x, y], -1)
        torch.vstack([v, w]), torch.hstack([v, v])
        torch.hstack([x, y]), torch.broadcast_tensors(x, v)
        torch.meshgrid(v, x[:, 0, 0], indexing="ij"), torch.meshgrid(v, w[:, 0], indexing="xy")
        x.repeat(2, 1, 1, 2), v.repeat(x.shape[0], 1), x.tile(2), x.repeat_interleave(2, 1)
        w.repeat_interleave(2), v[:3].repeat_interleave(torch.tensor([2, 0, 1]), output_size=3)
        x.roll(1, 0), im.roll((-2, 30), (2, 3)), x.roll(5)
        x.flip(0, 2), w.rot90(), im.rot90(-1, (2, 3))
        F.pad(im, (1, 2, -1, 0), value=3), F.pad(im, (2, 1, 1, 0), "reflect")
        F.pad(x, (0, x.shape[0]))
        F.pad(seq, (2, 1), "replicate"), F.pad(im, (1, 1, 2, 0), "circular")
        x.tril(), x.triu(1), im.tril(-1), v.diag(), v.diag(-2), w.diag(1), x.diag_embed(1, 0, 2)
        F.pixel_shuffle(im, 2), F.pixel_unshuffle(x[:, None], 2), F.channel_shuffle(im, 2)
    """,
    "indexing": """
        x[:, [3, -1]], x[:, k[0, 0], k[0, 1]], im[:, k[0, 0], :, k[0, 1]]
        v[k], w[k[0, 0, 0].view(1)]
        x[torch.arange(x.shape[0]), k[:, 0, 0]], x.index_select(2, k[0, 0]), x.take(k)
        x.gather(1, k[:, :2, :3]), F.embedding(k, w), F.embedding(k, w, 0)
        F.embedding(k, w, scale_grad_by_freq=True)
        x.index_add(1, k[0, 0, :4], y, alpha=2), x.index_fill(2, k[0, 0], -1)
        x.index_copy(1, torch.tensor([2, 0]), y[:, :2]), w.index_put((k[0, 0],), v, accumulate=True)
        x.scatter(1, k[:, :1], y[:, :1]), x.scatter(2, k, 1.5), x.scatter_add(1, k, y)
        x.scatter(1, k[:, :1], y.detach()), x.scatter_add(1, k[:, :3, :5], y.detach())
        x.scatter_reduce(2, k, y, "amax"), x.scatter_reduce(2, k, y, "amin", include_self=False)
        x.scatter_reduce(2, k, y, "mean"), x.scatter_reduce(2, k, y, "sum", include_self=False)
        x.masked_scatter(m, y), torch.bucketize(x, v.sort()[0]), torch.isin(i, k[0, 0])
        torch.searchsorted(i.sort()[0], j), torch.searchsorted(i.sort()[0], j, right=True)
        F.embedding_bag(k[0].flatten(), w, torch.tensor([0, 5, 5]), mode="sum")
        F.embedding_bag(k[0].flatten(), w, torch.tensor([0, 5, 5]), mode="mean")
        F.embedding_bag(k[0], w, mode="max"), F.embedding_bag(k[0], w, padding_idx=1)
    """,
    "data_dependent": """
        x[m], x.masked_select(m[0]), m.nonzero(), torch.where(i > 0), x[:, m[0, :, 0]].sum(1)
        z = x * 1; z[m] = y[m] * 2; z
        n = k.max().item(); torch._check(n >= 0); torch._check(n <= 4); x[:, :n], torch.arange(n)
        n = k.max().item(); torch._check(n >= 0); torch._check(n <= 4); x * n
        x * s.item(), v[:3].repeat_interleave(k[0, 0, :3]), k.flatten().bincount()
    """,
    "reductions": """
        x.sum(), x.sum((0, 2), True), x.mean(1), x.prod(2), s.sum(0), x.logsumexp(1), w.trace()
        (i / j.abs()).clamp(-9, 9).nansum(1), (i / j.abs()).clamp(-9, 9).nanmean((1, 2))
        m.any(), m.all(1), m.any((1, 2), True), i.count_nonzero(1), x.amax((1, 2)), x.amin(0)
        x.max(), x.max(1), i.min(2, True), x.argmax(), x.argmin(1, True), i.aminmax(dim=1)
        x.var(), x.var(1, False), x.std((1, 2), keepdim=True), x.var(2, correction=2)
        torch.var_mean(x, 1), torch.std_mean(x), x.norm(), x.norm(1, 2), x.norm(3, (1, 2), True)
        torch.linalg.vector_norm(x, float("inf"), 1), torch.linalg.norm(x, dim=2)
        x.relu().norm(dim=1)
        x.cumsum(0), x.cumprod(2), i.cummax(2), x.cummin(1)
        x.diff(), x.diff(2, 1, prepend=y), m.diff()
        x.sort(), i.sort(stable=True, dim=1, descending=True), x.argsort(0)
        x.topk(2), x.topk(1, 1, False)
        x.kthvalue(2), x.median(), x.median(1)
    """,
    "products": """
        F.linear(x, w), F.linear(x, w, v[:5]), x @ y.mT, x @ v, v @ w.T, w.mm(w.T), x.bmm(y.mT)
        w.mv(v), v.dot(v), v.outer(v), x.inner(w), torch.addmm(v[:5], w, w.T, beta=2, alpha=3)
        torch.baddbmm(s.detach() / 0, x, y.mT, beta=0), torch.addmv(s, w, v)
        torch.addbmm(s, x, y.mT)
        torch.einsum("bij,kj->bki", x, w), torch.einsum("...i,...i", x, y)
        torch.tensordot(x, y[0], 2)
        torch.einsum("bchw,bcg->bhwg", im, seq), F.bilinear(x, y, w[:, None] * v[:, None], v[:5])
        torch.linalg.cross(x[..., :3], y[..., 3:]), F.cosine_similarity(x, v, -1)
        F.pairwise_distance(x, y), torch.cdist(x, y), torch.cdist(x, y, 1)
    """,
    "windows": """
        F.conv1d(seq, kernel[..., 0], v, 2, 1), F.conv1d(seq[0], kernel[..., 0], dilation=2)
        F.conv2d(im, kernel, v, (2, 1), (0, 1)), F.conv2d(im, kernel[:, :2], None, groups=2)
        F.conv2d(im, kernel[..., :2], padding="same"), F.conv2d(im, kernel, padding="valid")
        F.conv3d(im[:, None], kernel[:, None], v, padding=1)
        F.conv_transpose1d(seq, kernel[:4, ..., 0], None, 2)
        F.conv_transpose2d(im, kernel[:4], None, 2, 1, 1, 2)
        F.conv_transpose2d(im, kernel[:4], v[:4], dilation=2)
        F.max_pool2d(im, 3, 2, 1), F.max_pool2d(im, 2, dilation=2, ceil_mode=True)
        F.max_pool2d(im, 2, return_indices=True), F.max_pool3d(im, 2), F.avg_pool1d(seq, 3, 1, 1)
        F.avg_pool2d(im, 3, 2, 1, True, False), F.avg_pool2d(im, 2, divisor_override=3)
        F.avg_pool3d(im, 2)
        F.adaptive_avg_pool2d(im, 1), F.adaptive_max_pool2d(im, (3, 2), True), F.lp_pool2d(im, 2, 2)
        F.unfold(im, (2, 3), 2, 1, 2)
    """,
    "sampling": """
        F.interpolate(im, scale_factor=2.0), F.interpolate(im, (5, 13), mode="nearest-exact")
        F.interpolate(im, scale_factor=1.5, mode="bilinear"), F.interpolate(seq, 20, mode="linear")
        F.interpolate(x[:, None], im.shape[2:], mode="bilinear", align_corners=True)
        F.interpolate(im, (11, 4), mode="bicubic")
        F.interpolate(im[:, None], scale_factor=2.0, mode="trilinear")
        F.interpolate(im, (3, 4), mode="bilinear", antialias=True)
        F.grid_sample(im, x.view(-1, 4, 3, 2), padding_mode="border", align_corners=False)
        F.affine_grid(x[:, :2, :3], (x.shape[0], 1, 3, 4), False)
    """,
    "normalization": """
        F.layer_norm(x, (6,), v, v), F.layer_norm(x, (4, 6), eps=0.1), F.rms_norm(x, (6,), v)
        F.group_norm(im, 2, v[:4], v[2:]), F.instance_norm(im, weight=v[:4])
        F.local_response_norm(im, 3)
        F.batch_norm(im, None, None, v[:4], training=True), torch._weight_norm(w, v[:5, None])
        F.batch_norm(x, v[:4].detach(), v[2:].detach().abs(), eps=0.1)
    """,
    "attention": """
        attend(x, y, p), attend(x, y, p, is_causal=True, scale=0.3), attend(x, y, p, x[..., :4])
        attend(im, im, im), attend(x, y, p, m[..., :4])
        attend(im, im[:, :2], im[:, 2:], enable_gqa=True)
    """,
    "losses": """
        F.mse_loss(x, y), F.l1_loss(x, y, reduction="sum"), F.smooth_l1_loss(x, y, beta=0.5)
        F.huber_loss(x, y, "none")
        F.cross_entropy(x, k[:, 0], v[:4].detach().abs(), ignore_index=1)
        F.nll_loss(x[..., 0], k[:, 0, 0])
        F.binary_cross_entropy(x.sigmoid(), m.float()), F.kl_div(x, p, reduction="sum")
        F.binary_cross_entropy_with_logits(x, m.float(), pos_weight=v.detach().abs())
    """,
    "complex": """
        z = torch.view_as_complex(x.view(-1, 4, 3, 2)); real(z * torch.polar(p, y)[0, :, :3][None])
        z = torch.complex(x, y); z.abs(), z.angle(), z.real
        z = torch.complex(x, y); real(z.conj()), real(z.exp() / (z + 5j) - x)
        z = torch.complex(x, y); real(z @ z.mT), real(torch.cat([z, z * 2], 1).sum(0))
        z = torch.complex(x, y); real(z[:, k[0, 0]])
        z = torch.zeros_like(x, dtype=torch.cfloat); z[:, :2] = torch.complex(x, y)[:, 2:]; real(z)
        real(fft.fft(x)), real(fft.rfft(x, 9, 1, "ortho"))
        fft.irfft(fft.rfft(x) * 2), real(fft.ifft(x, 4))
        fft.fftn(x, dim=(1, 2)).real, fft.irfft2(fft.rfft2(im, norm="forward"), im.shape[2:])
        real(torch.stft(x.flatten(1), 8, 3, 6, v, return_complex=True))
        w.flatten().stft(6, window=v, center=False, normalized=True, return_complex=True).abs()
    """,
    "quantization": """
        codes.quantize_per_tensor(x, 0.02, 3, -128, 127, torch.int8) * y
        codes.quantize_per_tensor(x, 0.02, 100, 0, 127, torch.uint8)
        codes.dequantize_per_tensor(i.to(torch.int8), 0.02, 3, -128, 127, torch.int8)
        codes.quantize_per_channel(w, v[:5].abs(), k[0, 0, :5], 0, -127, 127, torch.int8)
        codes.dequantize_per_channel(i.char(), v.detach(), None, 2, -127, 127, torch.int8)
        codes.choose_qparams.tensor(x.detach(), 0, 255, 1e-7, torch.uint8)
        codes.choose_qparams_symmetric.tensor(x.detach(), -127, 127, 1e-7, torch.int8)
        codes.choose_qparams_per_token(x.detach(), torch.int8)[0] * 1e3 > 9
    """,
    # PyTorch fixes the sizes of their inputs.
    "fixed": """
        torch.fake_quantize_per_tensor_affine(x, 0.01, 3, -128, 127)
        torch.fake_quantize_per_tensor_affine(x, s.detach() / 20, k[0, 0, 0].int(), 0, 15)
        torch.fake_quantize_per_channel_affine(x, p[0, 0].detach() / 9, k[0, 0].int(), 2, -8, 7)
        x.take_along_dim(k, 2), F.max_pool1d(seq, 2), F.avg_pool2d(im, im.shape[2:])
        F.cross_entropy(x, y.softmax(1), label_smoothing=0.1)
        F.adaptive_avg_pool2d(im, (3, None)), F.adaptive_avg_pool1d(seq, 3), x.unbind(0)
        F.max_unpool2d(*F.max_pool2d(im, 2, return_indices=True), 2, output_size=im.shape[2:])
        F.interpolate(im, 3, mode="area")
        a, b = i * 1, i * 1; torch.sort(i, stable=True, out=(a, b)); a, b
        a, b = i[:, 0] * 1, i[:, 0] * 1; torch.max(i, 1, out=(a, b)); a, b
        F.fold(F.unfold(im, 3, 1, 1, 2), im.shape[2:], 3, 1, 1, 2)
        a = v.detach() + 4; x.flatten(1).stft(6, 2, 6, a, return_complex=True).istft(6, 2, 6, a * 2)
    """,
}
