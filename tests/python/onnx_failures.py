"""The onnx package's node cases that plait does not pass, by a pattern for their names."""

# Cases that plait refuses to load, and what the error must name.
REFUSED = {
    r"^test_(string_concat|string_split|strnormalizer|regex_full_match)": "String|Regex",
    r"^test_equal_string": "the element type string is not supported",
    r"^test_ai_onnx_ml_": r"ai\.onnx\.ml",
    r"^test_(adagrad|adam|momentum|nesterov_momentum)": r"ai\.onnx\.preview\.training",
    r"^test_flexattention(?!.*expanded)": r"ai\.onnx\.preview\.FlexAttention",
    r"^test_image_decoder": "ImageDecoder",
    r"^test_tfidfvectorizer": "TfIdfVectorizer",
}

# Cases that plait answers otherwise, and why.
DIFFERENT = {
    r"training_dropout(_default)?(_mask)?$": "it expects the random numbers of NumPy",
    r"^test_dft_inverse": "it expects NumPy's rounding error, 1.9e-7, where the answer is zero",
    r"^test_bernoulli": "it expects the random numbers of NumPy",
    r"averagepool_3d.*pad_is_1_ceil_mode_is_True": "it counts the overhang; ONNX Runtime does not",
    r"attention_4d_causal_fp16_expanded": "it rounds each step to float16, and plait only the last",
    r"small_log_probability_float(32|64).*expanded(?!.*ver29)": "its log(1 + tiny) rounds to zero",
}

# The same, on a GPU alone.
DIFFERENT_ON_GPU = {
    r"attention_4d(_causal)?_fp16$": "cuDNN rounds the weights of the values to float16",
}
