// Decoders turn tokens back into text. Each step rewrites a list of tokens, and the text is what
// the last step leaves, joined.
//
// A step takes its tokens in any number of calls, and holds back what later tokens could change. So
// the same code decodes at once and as a stream. A step's state is in its closure: a copy of an
// unused Decoder starts a new text.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/pattern.hpp"

namespace plait::tokenizing {

using Tokens = std::vector<std::string>;
/// Replaces `tokens` by its output. With `is_last`, it holds nothing back.
using DecoderStep = std::function<void(Tokens& tokens, bool is_last)>;
using Decoder = std::vector<DecoderStep>;

/// `input_bytes` is the size of all tokens so far, which limits that of the text.
std::string run_decoder(Decoder& decoder, Tokens tokens, std::size_t input_bytes, bool is_last);

/// Puts a space between tokens. It is what a tokenizer without a decoder does.
DecoderStep spacing_decoder();
/// Its output is one token, in pieces.
DecoderStep byte_level_decoder();
/// Turns each run of tokens such as "<0xE2>" into text, or into a U+FFFD for each if the run is not
/// UTF-8. So it holds a run back until the run ends.
DecoderStep byte_fallback_decoder();
/// Joins all tokens into one, which it holds back until the end.
DecoderStep fuse_decoder();
DecoderStep replace_decoder(Pattern pattern, std::string content);
/// Removes up to `start` leading and `stop` trailing copies of `content` from each token.
DecoderStep strip_decoder(std::string content, std::size_t start, std::size_t stop);
/// Removes up to `count` copies of `content` from the start of the whole text.
DecoderStep strip_start_decoder(std::string content, std::size_t count);
/// Turns `replacement` into spaces. With `strips_first`, drops it from the first token.
DecoderStep metaspace_decoder(std::string replacement, bool strips_first);
/// With `cleanup`, removes the spaces before English punctuation and contractions.
DecoderStep wordpiece_decoder(std::string prefix, bool cleanup);
/// Turns the end-of-word `suffix` into a space, except in the last token.
DecoderStep suffix_decoder(std::string suffix);
/// Collapses repeats and drops `pad_token`, for speech models trained with CTC.
DecoderStep ctc_decoder(std::string pad_token, std::string word_delimiter, bool cleanup);

}  // namespace plait::tokenizing
