#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <limits>
#include <memory>

#include "core/support/fail.hpp"
#include "text/tokenizer/limits.hpp"
#include "text/tokenizer/regex_syntax.hpp"

namespace plait::tokenizing {
namespace {

/// A search may backtrack this often, and this much more for each byte of the text. Real patterns
/// backtrack a few times a byte; one that does so exponentially fails within a second.
constexpr std::size_t least_backtracking = 10'000'000;
constexpr std::size_t backtracking_per_byte = 32;
/// A repeated group takes some of the JIT's stack for each repetition. This only reserves
/// addresses.
constexpr std::size_t most_jit_stack = std::size_t{256} << 20;

template <auto free, class T>
auto owned(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, decltype([](T* each) { free(each); })>(pointer);
}

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

class Regex {
 public:
  explicit Regex(std::string_view source) : source_(source) {
    const std::string translated = "(*LF)" + to_pcre2_syntax(source);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
                pcre2_code_free);
    if (!code_) fail("the regular expression {} is invalid: {}", source, pcre2_message(error));
    has_jit_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
  }

  std::optional<Range> operator()(std::string_view text, std::size_t from) const {
    thread_local const auto data =
        owned<pcre2_match_data_free>(pcre2_match_data_create(1, nullptr));
    thread_local const auto context =
        owned<pcre2_match_context_free>(pcre2_match_context_create(nullptr));
    pcre2_set_match_limit(
        context.get(),
        std::min<std::size_t>(least_backtracking + (backtracking_per_byte * text.size()),
                              std::numeric_limits<std::uint32_t>::max()));
    // The UTF check would scan the rest of the text for every match.
    const auto search = [&] {
      return (has_jit_ ? pcre2_jit_match : pcre2_match)(
          code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
          PCRE2_NO_UTF_CHECK, data.get(), context.get());
    };
    int result = search();
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
      thread_local const auto stack =
          owned<pcre2_jit_stack_free>(pcre2_jit_stack_create(1, most_jit_stack, nullptr));
      pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
      result = search();
    }
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0) fail("the regular expression {} failed: {}", source_, pcre2_message(result));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data.get());
    return Range{ends[0], ends[1]};
  }

 private:
  std::string source_;
  std::shared_ptr<pcre2_code> code_;
  bool has_jit_ = false;
};

}  // namespace

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text,
                                        std::size_t from) -> std::optional<Range> {
    const std::size_t begin = text.find(literal, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Range{begin, begin + literal.size()};
  };
}

Pattern char_pattern(bool (*is_member)(char32_t)) {
  return [is_member](std::string_view text, std::size_t from) -> std::optional<Range> {
    while (from < text.size()) {
      const std::size_t begin = from;
      if (is_member(next_char(text, from))) return Range{begin, from};
    }
    return std::nullopt;
  };
}

Pattern regex_pattern(std::string_view source) { return Regex(source); }

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::string result;
  for_each_range(pattern, text, [&](Range range, bool is_match) {
    result += is_match ? content : text.substr(range.begin, range.end - range.begin);
    check_growth(text.size(), result.size());
  });
  return result;
}

}  // namespace plait::tokenizing
