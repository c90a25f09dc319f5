"""Expressions over Keras's layers and ops. Each becomes a model of the operands that it names.

A row that is "fixed" needs known sizes. One has "no gradient" where Keras's back ends disagree on
it, as they do for a query whose keys are all masked.

    python keras_rows.py FOLDER    writes those that Keras 2 has, with its answers
"""

import re
import sys
import warnings
from pathlib import Path

import numpy as np

# The shape and the dtype of each operand, and which of its axes a model may leave open.
OPERANDS = {
    "x": ((3, 5, 6), "float32", [1]),
    "y": ((3, 5, 6), "float32", [1]),
    "z": ((3, 4, 6), "float32", [1]),
    "v": ((3, 6), "float32", []),
    "u": ((3, 6), "float32", []),
    "p": ((3, 6), "positive", []),
    "im": ((3, 7, 10, 4), "float32", [1, 2]),
    "first": ((3, 4, 7, 10), "float32", [2, 3]),
    "vol": ((3, 5, 6, 7, 2), "float32", [1, 2, 3]),
    "ids": ((3, 5), "int32", [1]),
    "others": ((3, 5), "int32", [1]),
    "m": ((3, 5, 5), "bool", [1, 2]),
}

LAYERS = """
    Dense(4, "relu")(x)
    Dense(4, use_bias=False)(v)
    Dense(4, LeakyReLU(0.1))(v)
    EinsumDense("abc,cde->abde", (None, 2, 3), "gelu", "de")(x)
    EinsumDense("...c,cd->...d", 5)(x)
    Embedding(10, 4)(ids)
    Identity()(ActivityRegularization(0.1)(x))
    TimeDistributed(Dense(3))(x)
    TimeDistributed(Conv2D(3, 2))(vol)
    TimeDistributed(Sequential([Conv2D(3, 2), BatchNormalization(), GlobalMaxPooling2D()]))(vol)
    [Activation(a)(x * 3) for a in "elu exponential gelu hard_sigmoid linear mish relu".split()]
    [Activation(a)(x * 3) for a in "selu sigmoid softmax softplus softsign swish tanh".split()]
    ReLU()(x), ReLU(6)(x * 9), ReLU(1, 0.2, 0.5)(x), ReLU(negative_slope=0.1)(x)
    LeakyReLU()(x), ELU(0.5)(x), PReLU()(v), PReLU(shared_axes=[1, 2])(im)
    Softmax()(x), Softmax(1)(x), Softmax((1, 2))(x)

    Conv1D(4, 3, strides=2, padding="same")(x)
    Conv1D(4, 2, padding="causal", dilation_rate=2, activation="tanh")(x)
    Conv2D(6, (2, 3), strides=(2, 3), padding="same", activation="softmax")(im)
    Conv2D(6, 3, dilation_rate=2, groups=2, use_bias=False)(im)
    Conv2D(6, 3, padding="same", data_format="channels_first")(first)
    Conv3D(3, 2, padding="same")(vol)
    DepthwiseConv1D(3, depth_multiplier=2)(x)
    DepthwiseConv2D(3, 2, "same", depth_multiplier=3)(im)
    SeparableConv1D(3, 2, padding="same")(x)
    SeparableConv2D(5, 3, depth_multiplier=2, activation="relu")(im)
    [Conv1DTranspose(2, k, s, "same")(x) for k in (1, 2, 3, 4) for s in (1, 2, 3)]
    [Conv1DTranspose(2, k, s, "valid")(x) for k in (1, 2, 3, 4) for s in (1, 2, 3)]
    [Conv2DTranspose(2, k, 2, "valid", output_padding=o)(im) for k in (2, 3) for o in (0, 1)]
    [Conv2DTranspose(2, k, 2, "same", output_padding=o)(im) for k in (3, 5) for o in (0, 1)]
    Conv2DTranspose(2, 3, dilation_rate=2, padding="same")(im)
    Conv3DTranspose(2, 2, 2)(vol)

    MaxPooling1D()(x), MaxPooling2D(3, 2, "same")(im - 9), MaxPooling3D()(vol)
    AveragePooling1D(2)(x), AveragePooling2D((2, 3), 2)(im), AveragePooling3D(2)(vol)
    AveragePooling2D(3, 1, "same")(im)
    GlobalAveragePooling1D()(x), GlobalAveragePooling2D(keepdims=True)(im)
    GlobalAveragePooling3D()(vol), GlobalAveragePooling2D("channels_first")(first)
    GlobalMaxPooling1D()(x), GlobalMaxPooling2D()(im), GlobalMaxPooling3D()(vol)
    MaxPooling2D()(ZeroPadding2D(1)(ReLU()(im))), MaxPooling2D()(ZeroPadding2D(1)(im - 9))

    BatchNormalization()(im), BatchNormalization(1, scale=False)(first)
    BatchNormalization(center=False, epsilon=0.1)(v)
    ReLU()(BatchNormalization()(Conv2D(4, 3, 2)(ZeroPadding2D(((0, 1), (2, 1)))(im))))
    LayerNormalization()(x), LayerNormalization(scale=False)(v)
    LayerNormalization([1, 3])(im), LayerNormalization(1)(x)  # fixed
    GroupNormalization(2)(im), GroupNormalization(-1, center=False)(x)
    UnitNormalization()(x), UnitNormalization([1, 2])(x)

    Add()([x, y, x]), Subtract()([x, y]), Multiply()([x, v]), Average()([x, y, y])
    Maximum()([x, y]), Minimum()([x, y]), Concatenate()([x, y]), Concatenate(1)([x, z])
    Dot(1)([v, u]), Dot(2)([x, z]), Dot((2, 1), normalize=True)([x, v]), Dot(-1)([v, x])
    Flatten()(im), Flatten("channels_first")(first), Permute((2, 1))(x), RepeatVector(2)(v)
    Reshape((2, -1))(x), Reshape((3, 1, 2))(v)
    ZeroPadding1D((1, 2))(x), ZeroPadding3D()(vol), ZeroPadding2D(1, "channels_first")(first)
    Cropping1D((1, 2))(x), Cropping2D(((1, 0), (2, 3)))(im), Cropping3D()(vol)
    UpSampling1D(3)(x), UpSampling2D((2, 3))(im), UpSampling3D((1, 2, 3))(vol)
    UpSampling2D(interpolation="bilinear")(im), UpSampling2D(3, "channels_first")(first)
    Dropout(0.5)(x), SpatialDropout2D(0.5)(im), GaussianNoise(1)(x), GaussianDropout(0.5)(x)

    Rescaling(0.5, -1)(im), Rescaling([1, 2, 3, 4])(im)
    Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])(im), adapted(Normalization())(v)
    adapted(Normalization(axis=None, invert=True))(v)
    Resizing(9, 5)(im), Resizing(4, 4, crop_to_aspect_ratio=True)(im)
    CenterCrop(4, 5)(im)
    [CategoryEncoding(10, mode)(ids) for mode in ("multi_hot", "count")]
    Discretization([-1.0, 0.0, 0.5])(v), Discretization([0.0, 1.0], output_mode="count")(v)

    SimpleRNN(4)(x), SimpleRNN(4, "relu", use_bias=False, return_sequences=True)(x)
    SimpleRNN(4, "elu", return_state=True, go_backwards=True)(x)
    GRU(4, return_sequences=True)(x), GRU(6)(x, initial_state=v)
    GRU(4, reset_after=False, recurrent_activation="hard_sigmoid")(x)
    GRU(4, "relu", return_sequences=True, go_backwards=True)(x)
    LSTM(4)(x), LSTM(4, return_sequences=True, go_backwards=True)(x)
    LSTM(6, return_sequences=True, return_state=True)(x, initial_state=[v, u])
    LSTM(4, "softsign", dropout=0.5, recurrent_dropout=0.5)(x)
    LSTM(4, return_sequences=True)(y, initial_state=LSTM(4, return_state=True)(x)[1:])
    RNN(GRUCell(4), return_sequences=True)(x), RNN([LSTMCell(4), SimpleRNNCell(3)])(x)
    Bidirectional(LSTM(4, return_sequences=True))(x), Bidirectional(GRU(4), "sum")(x)
    [Bidirectional(SimpleRNN(3, return_sequences=True), how)(x) for how in ("mul", "ave", None)]
    Bidirectional(GRU(6, return_state=True))(x, initial_state=[v, u])
    Bidirectional(LSTM(3), backward_layer=GRU(2, go_backwards=True))(x)
    ConvLSTM1D(3, 3, padding="same", return_sequences=True)(im)  # fixed
    ConvLSTM2D(3, 2, strides=2, return_state=True)(vol)  # fixed

    MultiHeadAttention(2, 4)(x, z)
    MultiHeadAttention(2, 4, 3, use_bias=False, output_shape=(2, 5))(x, y, y + 1)
    MultiHeadAttention(3, 2, dropout=0.1)(x, y, attention_mask=m)
    MultiHeadAttention(3, 2)(x, y, attention_mask=m)  # no gradient
    MultiHeadAttention(3, 2)(x, y, attention_mask=m | np.eye(5, dtype=bool))  # fixed
    MultiHeadAttention(2, 4)(x, x, use_causal_mask=True, return_attention_scores=True)
    MultiHeadAttention(2, 3)(im, im, return_attention_scores=True)  # fixed
    MultiHeadAttention(2, 3, attention_axes=(2,))(im, im)
    Attention()([x, z]), Attention(True, "concat")([x, y, y + 1], use_causal_mask=True)
    AdditiveAttention()([x, z], return_attention_scores=True)

    LSTM(4)(words(ids)), GRU(4, return_sequences=True)(words(ids))
    GRU(3)(Dense(4)(LSTM(4, return_sequences=True)(words(ids))))
    SimpleRNN(4, go_backwards=True, return_sequences=True, return_state=True)(words(ids))
    Bidirectional(LSTM(4, return_sequences=True))(words(ids))
    GlobalAveragePooling1D()(Bidirectional(GRU(4, return_sequences=True))(words(ids)))
    GlobalAveragePooling1D()(Dropout(0.1)(LayerNormalization()(words(ids))))
    GlobalAveragePooling1D()(TimeDistributed(Dense(3))(words(ids)))
    GlobalAveragePooling1D()(Conv1D(3, 1)(words(ids)))
    GlobalAveragePooling1D()(Add()([words(ids), words(others)]))
    GlobalAveragePooling1D()(Add()([words(ids), x]))
    GlobalAveragePooling1D()(Concatenate()([words(ids), words(others)]))
    Multiply()([words(ids), words(others)]), Maximum()([words(ids), words(others)])
    LSTM(4)(Masking()(ReLU(threshold=1.2)(x)))
    Sequential([Dense(3), GRU(2)])(words(ids)), Sequential([Masking(), GRU(2)])(x)
    GlobalAveragePooling1D()(MultiHeadAttention(2, 4)(words(ids), words(others)))
    MultiHeadAttention(2, 4)(x, words(ids), use_causal_mask=True)
    MultiHeadAttention(2, 4, dropout=0.1)(words(ids), words(others))
    Attention()([words(ids), words(others)])
"""

# Keras 2 has none of these.
NEWER_LAYERS = """
    [Activation(a)(x * 3) for a in "celu glu hard_shrink hard_silu hard_tanh leaky_relu".split()]
    [Activation(a)(x * 3) for a in "log_sigmoid log_softmax relu6 soft_shrink sparse_plus".split()]
    [Activation(a)(x * 3) for a in "sparse_sigmoid sparsemax squareplus tanh_shrink".split()]
    AdaptiveAveragePooling2D((3, 4))(im), AdaptiveMaxPooling1D(2)(x)  # fixed
    RMSNormalization()(x), LayerNormalization(rms_scaling=True)(x), AlphaDropout(0.5)(x)
    GroupQueryAttention(3, 4, 2)(x, z), MultiHeadAttention(2, 3, sliding_window=2)(x, y)
    MultiHeadAttention(2, 3, use_gate=True)(x, z)
    Softmax()(MultiHeadAttention(1, 2, output_shape=5)(x, y), m)  # fixed
    CategoryEncoding(10, "one_hot")(ids)
    Resizing(8, 8, pad_to_aspect_ratio=True)(im), Resizing(3, 4, antialias=True)(im)
    RandomFlip()(RandomRotation(0.1)(RandomZoom(0.2)(RandomShear(0.1)(im))))  # fixed
    (lambda both: both(both(ids), reverse=True))(ReversibleEmbedding(10, 4, False))

    x + 1, 2 - x, x * y, x / 3, -x, x**2, abs(x), x // 0.5, x % 2, x @ np.ones((6, 2), "f")
    x > y, x <= 0.5, ops.equal(ids, others), ids != 0, (x > 0) & (y > 0), (x > 0) | (y > 0), ~m
    [getattr(ops, f)(p / 9) for f in "sqrt rsqrt log log1p log2 log10 arcsin arccos".split()]
    [getattr(ops, f)(v) for f in "exp exp2 expm1 sin cos tan sinh cosh tanh arctan erf".split()]
    [getattr(ops, f)(v * 3) for f in "sign square floor ceil round trunc isnan copy".split()]
    [getattr(ops, f)(v * 3) for f in "relu relu6 sigmoid silu softplus softsign selu".split()]
    [getattr(ops, f)(v * 3) for f in "gelu elu celu leaky_relu hard_sigmoid hard_silu".split()]
    [getattr(ops, f)(v, u) for f in "maximum minimum arctan2 hypot logaddexp".split()]
    keras.activations.relu(x, 0.1, 1.0), keras.activations.gelu(x)
    ops.softmax(x, 1), ops.log_softmax(x), ops.glu(x), ops.threshold(x, 0.5, -1)
    ops.divide_no_nan(v, ops.relu(u)), ops.clip(x, -0.5, 1), ops.round(x, 1)
    ops.where(x > 0, x, y), ops.where(m, 1.0, 0.0), ops.cast(x * 3, "int32"), ops.stop_gradient(x)
    [getattr(ops, f)(x, 1) for f in "sum mean max min var std prod logsumexp argmax".split()]
    ops.mean(x, (1, 2), keepdims=True), ops.sum(ids, 1), ops.any(m, -1), ops.all(m, 1)
    ops.cumsum(x, 1), ops.cumprod(v, -1), ops.norm(x, axis=-1), ops.moments(x, [1])
    ops.normalize(x), ops.rms_normalization(x), ops.layer_normalization(x)
    ops.matmul(x, ops.swapaxes(z, 1, 2)), ops.einsum("bik,bjk->bij", x, z)
    ops.dot(x, np.ones((6, 2), "f")), ops.tensordot(x, np.ones((2, 6), "f"), ([2], [1]))
    ops.reshape(v, (-1, 2, 3)), ops.expand_dims(x, 1), ops.squeeze(v[:, :1], 1)
    ops.transpose(im, (0, 3, 1, 2)), ops.moveaxis(im, 1, -1), ops.flip(x, 1), ops.roll(x, 2, 1)
    ops.tile(x, (1, 2, 3)), ops.repeat(x, 2, 1), ops.tril(x), ops.triu(x, 1)
    ops.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=3)
    ops.pad(x, ((0, 0), (1, 2), (0, 0)), "reflect")
    ops.concatenate([x, z], 1), ops.stack([x, y], -1), ops.unstack(v, axis=1)
    ops.split(x, 3, -1), ops.split(x, [1, 4], 2)
    x[:, 0], x[:, -1, :], x[..., 1:5:2], x[:, 1:, None], im[:, :-1, 2:, 0]
    ops.take(x, [2, 0], axis=2), ops.take_along_axis(v, ids % 6, axis=1)  # fixed
    ops.sort(x), ops.argsort(x), ops.top_k(x, 2), ops.one_hot(ids, 7)
    ops.zeros_like(x), ops.ones_like(ids), ops.full_like(x, 2.5)
    ops.max_pool(im, 2), ops.average_pool(im, 2), ops.conv(im, np.ones((2, 2, 4, 3), "f"))
    ops.image.resize(im, (5, 12)), ops.nn.depth_to_space(im, 2)
    ops.nn.space_to_depth(im[:, 1:], 2)
    ops.dot_product_attention(im, im + 1, im * 2, is_causal=True)
"""

# These need TensorFlow, or Keras's other back ends differ from it.
OLDER_LAYERS = """
    ThresholdedReLU(0.5)(x), AlphaDropout(0.5)(x)
    AveragePooling2D((2, 3), 2, "same")(im), AveragePooling1D(4, 3, "same")(x)
    Resizing(9, 4, "nearest")(im), CenterCrop(9, 9)(im)
    Resizing(14, 5, "bicubic")(im), UpSampling2D(interpolation="bicubic")(im)
    IntegerLookup(vocabulary=[7, 2, 5], mask_token=0, num_oov_indices=2)(ids)
    IntegerLookup(vocabulary=[7, 2, 5], output_mode="multi_hot")(ids)
    IntegerLookup(vocabulary=[7, 2, 5], invert=True)(ids)
    x + 1, 2 - x, x * y, x / 3, -x, x**2, abs(x), x > y, tf.equal(ids, others)
    tf.nn.relu6(x), tf.nn.gelu(x), tf.nn.swish(x), tf.nn.softmax(x, 1), tf.nn.leaky_relu(x, 0.1)
    tf.exp(x), tf.sqrt(p), tf.math.log(p), tf.tanh(x), tf.sigmoid(x), tf.maximum(x, 0.5)
    tf.reduce_mean(x, 1), tf.reduce_max(x, axis=[1, 2], keepdims=True), tf.argmax(x, -1)
    tf.math.l2_normalize(x, -1), tf.norm(x, axis=1), tf.cumsum(x, 1), tf.clip_by_value(x, 0, 1)
    tf.matmul(x, z, transpose_b=True), tf.where(x > 0, x, y), tf.cast(ids, tf.float32)
    tf.reshape(v, [-1, 2, 3]), tf.reshape(x, [tf.shape(x)[0], -1, 3])
    tf.concat([x, y], -1), tf.stack([x, y], 1), tf.split(x, 2, -1), tf.split(x, [1, -1, 2], 2)
    tf.transpose(x, [0, 2, 1]), tf.expand_dims(x, 1), tf.squeeze(v[:, :1], 1), tf.tile(v, [1, 2])
    x[:, 0], x[:, :, 1:5:2], x[:, 1:, None], tf.gather(x, [2, 0], axis=2), tf.one_hot(ids, 7)
    tf.pad(x, [[0, 0], [1, 2], [0, 1]]), tf.image.resize(im, [5, 12]), tf.nn.depth_to_space(im, 2)
"""

# Each version of Keras hands masks on in its own way. `average` shows whether one has arrived.
MASKS = """
    average(words(ids) * 2), average(words(ids)[:, :, :3]), average(Identity()(words(ids)))
    average(Rescaling(2)(words(ids))), average(adapted(Normalization())(words(ids)))
    average(cast(words(ids), "float32")), average(EinsumDense("abc,cd->abd", (5, 2))(words(ids)))
    [average(f(words(ids))) for f in (Activation("tanh"), PReLU(), UnitNormalization(), ELU())]
    [average(f()([words(ids), words(others)])) for f in (Add, Multiply, Minimum, Concatenate)]
    [average(f()([words(ids), x])) for f in (Subtract, Multiply, Maximum, Concatenate)]
    GRU(6)(words(ids), initial_state=v), LSTM(6)(words(ids), initial_state=[v, u])
    average(SimpleRNN(6, return_sequences=True)(words(ids), initial_state=v))
    GRU(6, return_sequences=True)(words(ids), initial_state=v)
    LSTM(6, return_sequences=True)(x, initial_state=[v, u], mask=ids > 0)
    average(GRU(4, return_sequences=True)(x, mask=ids > 0))
    Bidirectional(GRU(6))(words(ids), initial_state=[v, u])
    average(Bidirectional(GRU(6, return_sequences=True))(x, initial_state=[v, u], mask=ids > 0))
    average(TimeDistributed(Masking())(ReLU(threshold=1.2)(x)))
    average(TimeDistributed(words)(Reshape((5, 1))(ids))[:, :, 0])
    GRU(2)(TimeDistributed(GRU(3))(words(Reshape((5, 1))(ids))))  # Keras 2
    average(Attention()([words(ids), words(others)]))
    average(Attention()([x, y], mask=[ids > 0, others > 0]))
    (lambda e: average(Add()([e, MultiHeadAttention(2, 4)(e, e)])))(words(ids))
    (lambda e: MultiHeadAttention(2, 4)(MultiHeadAttention(2, 4)(x, e), e))(words(ids))
    (lambda e: [MultiHeadAttention(2, 4)(e, e), average(e)])(words(ids))
    (lambda e: [average(e), MultiHeadAttention(2, 4)(e, e)])(words(ids))
    (lambda e: [Dense(2)(Dense(2)(average(e))), MultiHeadAttention(2, 4)(e, e)])(words(ids))
    average(MultiHeadAttention(2, 4, dropout=0.1)(x, y, query_mask=ids > 0))  # Keras 3
    Softmax()(Masking()(ReLU(threshold=1.2)(v[:, :3])))
"""

# Batch norm shows which mode a layer runs in, and its statistics show how often it has trained.
MODES = """
    BatchNormalization()(v, training=True)
    BatchNormalization()(im, training=True)
    BatchNormalization()(v, training=False)
    BatchNormalization()(im)
    BatchNormalization(trainable=False)(v, training=True)
    BatchNormalization(synchronized=True)(x)  # Keras 2
    BatchNormalization()(words(ids), training=True)
    (lambda norm: norm(norm(v, training=True) * u, training=True))(BatchNormalization())
    Sequential([Dense(3), Sequential([BatchNormalization()])])(v, training=True)
    Sequential([Dense(3), Dropout(0.5), BatchNormalization()])(v, training=False)
    TimeDistributed(BatchNormalization())(x, training=False)
    TimeDistributed(BatchNormalization())(words(ids))  # Keras 2
    thawed(Sequential([Dense(3), BatchNormalization()]))(v)
    RandomFlip()(im, training=False), RandomRotation(0.2)(im, training=False)
    Bidirectional(LSTM(3, dropout=0.5, recurrent_dropout=0.5))(x, training=False)
    MultiHeadAttention(2, 4, dropout=0.5)(x, y, training=False)
"""

# With regularisers (R) and constraints (C).
PENALIZED = """
    Dense(4, kernel_regularizer="l2", kernel_constraint="non_neg", bias_regularizer=R.L1(0.3))(v)
    Dense(4, kernel_regularizer=R.L1L2(0.2, 0.4), bias_constraint=C.MaxNorm(0.1))(v)
    Dense(4, kernel_regularizer=R.L1L2(0, 0))(v)
    [Dense(4, kernel_regularizer=R.OrthogonalRegularizer(2, how))(v) for how in ("rows", "columns")]
    Conv2D(3, 2, kernel_constraint=C.MinMaxNorm(0.5, 1.0, 0.7, [0, 1, 2]))(im)
    DepthwiseConv2D(2, depthwise_regularizer=R.L2(0.5), depthwise_constraint=C.UnitNorm(1))(im)
    SeparableConv1D(3, 2, depthwise_constraint="non_neg", pointwise_regularizer=R.L2(0.5))(x)
    LayerNormalization(gamma_constraint="non_neg", beta_regularizer=R.L1(0.5))(x)
    PReLU(alpha_constraint="non_neg")(Embedding(10, 4, embeddings_regularizer=R.L2(0.5))(ids))
    Bidirectional(GRU(3, recurrent_regularizer=R.L2(0.5), kernel_constraint="unit_norm"))(x)
    RNN(LSTMCell(3, recurrent_constraint=C.MaxNorm(0.3), bias_regularizer=R.L2(0.5)))(x)
    MultiHeadAttention(2, 4, kernel_regularizer=R.L2(0.5), bias_constraint="non_neg")(x, z)
    (lambda f: Sequential([f])(Sequential([f])(v)))(Dense(6, kernel_regularizer=R.L2(0.5)))
    thawed(Sequential([Dense(6), Dense(3, kernel_regularizer="l2")]))(Dense(6)(v))  # Keras 3
"""

# Their dropout masks are shared among steps and gates in ways that the moments show.
RECURRENT_DROPOUT = """
    LSTM(3, dropout=0.5)(x * 3)
    LSTM(3, dropout=0.5, recurrent_dropout=0.5)(x * 3)
    GRU(3, dropout=0.5, recurrent_dropout=0.7)(x * 3)
    GRU(3, reset_after=False, recurrent_dropout=0.7)(x * 3, training=True)
    ConvLSTM1D(2, 9, dropout=0.5, recurrent_dropout=0.5)(im)
"""


def rows_in(*tables):
    return [row.strip() for table in tables for row in table.splitlines() if row.strip()]


def rows_for(major, table):
    """Those that this version of Keras can run."""
    return [row for row in rows_in(table) if not re.search(f"# Keras [^{major}]", row)]


def names_in(row):
    return [name for name in OPERANDS if re.search(rf"(?<![\w.\"']){name}(?![\w\"'=])", row)]


def operand(name, growth=0):
    """`growth` is added to the batch and to the axes that may be open."""
    shape, kind, open_axes = OPERANDS[name]
    shape = [size + growth * (axis in (0, *open_axes)) for axis, size in enumerate(shape)]
    rng = np.random.default_rng(list(name.encode()))
    if kind == "int32":
        # Zero is padding. It comes anywhere but at the second step.
        is_kept = (rng.random(shape) < 0.6) | (np.arange(shape[1]) == 1)
        return (rng.integers(1, 10, shape) * is_kept).astype(kind)
    values = rng.standard_normal(shape).astype(np.float32)
    if kind == "bool":
        return (values > 0) & (np.arange(shape[1]) != 2)[:, None]
    return np.abs(values) + 0.5 if kind == "positive" else values


def operands(row, growth=0):
    return {name: operand(name, growth) for name in names_in(row)}


def randomize(model):
    """Keras starts biases and statistics where they would not show."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in str(weight.dtype) and weight.name.split(":")[0] not in ("mean", "variance"):
            values = rng.normal(0, 0.4, tuple(weight.shape))
            weight.assign(
                (np.abs(values) + 0.5 if "variance" in weight.name else values).astype("f")
            )
    return model


def leaves(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return (
        [x for item in value for x in leaves(item)] if isinstance(value, list | tuple) else [value]
    )


def model_of(keras, row, open_sizes=False, **scope):
    def adapted(layer):
        layer.adapt(operand("u") * 2 + 1)
        return layer

    def thawed(model):
        """Frozen, but for its last layer."""
        model.trainable = False
        model.layers[-1].trainable = True
        return model

    def average(x):
        return keras.layers.GlobalAveragePooling1D()(x)

    inputs = {}
    for name in names_in(row):
        shape, _, open_axes = OPERANDS[name]
        shape = [None if open_sizes and i in open_axes else n for i, n in enumerate(shape)]
        inputs[name] = keras.Input(shape[1:], dtype=operand(name).dtype.name, name=name)
    words = keras.layers.Embedding(10, 6, mask_zero=True)
    scope |= {"keras": keras, "np": np, "Sequential": keras.Sequential}
    scope |= {"adapted": adapted, "words": words, "ops": getattr(keras, "ops", None)}
    scope |= {"thawed": thawed, "average": average, "R": keras.regularizers, "C": keras.constraints}
    scope |= {"cast": (scope.get("tf") or keras.ops).cast}
    outputs = leaves(eval(row, vars(keras.layers) | scope | inputs))
    return randomize(keras.Model(list(inputs.values()), outputs))


def answers(model, inputs, training=False):
    values = list(inputs.values())
    results = model(values if len(values) > 1 else values[0], training=training)
    return [np.asarray(y.detach() if hasattr(y, "detach") else y) for y in leaves(results)]


def results(model, inputs):
    """Those of a Model of plait."""
    return [y.numpy() for y in model.run(inputs).values()]


def write_older(folder):
    import tensorflow as tf
    import tf_keras

    for number, row in enumerate(rows_in(LAYERS, OLDER_LAYERS)):
        # TensorFlow convolves channels-first images only in some builds.
        if row.startswith("Conv") and "first" in names_in(row):
            continue
        model = model_of(tf_keras, row, tf=tf)
        np.savez(folder / f"{number}.npz", *answers(model, operands(row)))
        for suffix in (".h5", ".keras"):
            model.save(str(folder / f"{number}{suffix}"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_older(Path(sys.argv[1]))
