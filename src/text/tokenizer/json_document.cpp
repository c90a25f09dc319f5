#include "text/tokenizer/json_document.hpp"

#include <charconv>
#include <cmath>

#include "text/tokenizer/models.hpp"

namespace plait::tokenizing {
namespace {

/// A Sequence within another takes two levels.
constexpr std::size_t deepest_document = 64;

/// A score as `tokenizers` reads it. Its parser divides the digits by a power of ten, which is off
/// by one bit for a quarter of real scores, and that decides between equally good splits.
double score_of(double exact, std::string text) {
  const std::size_t point = text.find('.');
  if (point == std::string::npos) return exact;
  text.erase(point, 1);
  std::uint64_t digits = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + text.starts_with('-'), end, digits);
  if (parsed.ec != std::errc() || parsed.ptr != end) return exact;
  return std::copysign(static_cast<double>(digits) / std::pow(10.0, text.size() - point), exact);
}

/// A SAX handler for nlohmann's parser.
class DocumentBuilder {
 public:
  explicit DocumentBuilder(TokenizerDocument& document) : document_(document) {}

  bool null() { return add_value(nullptr); }
  bool boolean(bool value) { return add_value(value); }
  bool binary(const Json::binary_t& value) { return add_value(value); }
  bool number_integer(std::int64_t value) {
    return expects_score() ? add_score(static_cast<double>(value)) : add_value(value);
  }
  bool number_float(double value, const std::string& text) {
    return expects_score() ? add_score(score_of(value, text)) : add_value(value);
  }
  bool number_unsigned(std::uint64_t value) {
    if (expects_score()) return add_score(static_cast<double>(value));
    if (table_ != Table::ids) return add_value(value);
    document_.vocabulary.add(key_, value);
    return true;
  }

  bool string(const std::string& value) {
    if (table_ == Table::scores && row_size_ == 0) {
      document_.vocabulary.add(value, document_.scores.size());
      ++*row_size_;
    } else if (table_ == Table::merges && row_size_) {
      add_merge_half(value);
      ++*row_size_;
    } else if (table_ == Table::merges) {
      if (value.starts_with("#version")) return true;
      const auto [left, right] = split_merge(value);
      add_merge_half(left);
      add_merge_half(right);
    } else {
      add_value(value);
    }
    return true;
  }

  bool key(const std::string& name) {
    key_ = name;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return open(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) {
    if ((table_ != Table::scores && table_ != Table::merges) || row_size_) {
      return open(Json::value_t::array);
    }
    row_size_ = 0;
    return true;
  }
  bool end_object() { return close(); }
  bool end_array() {
    if (!row_size_) return close();
    if (row_size_ != 2) fail_table();
    row_size_.reset();
    return true;
  }

  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                          const Json::exception& error) {
    fail("it is not valid JSON: {}", reason_for(error));
  }

 private:
  /// The bulk data that the parser is within: {token: id}, [[token, score]] or the merges.
  enum class Table { none, ids, scores, merges };

  [[noreturn]] void fail_table() const {
    if (table_ == Table::merges) fail("each of the model's merges must be two tokens");
    fail("the model's vocab must map tokens to ids, or list tokens with their scores");
  }

  [[nodiscard]] bool expects_score() const { return table_ == Table::scores && row_size_ == 1; }

  bool add_score(double score) {
    document_.scores.push_back(score);
    ++*row_size_;
    return true;
  }

  void add_merge_half(std::string_view token) {
    document_.merge_ends.push_back(document_.merge_text.append(token).size());
  }

  Json& insert(Json value) {
    if (table_ != Table::none) fail_table();
    if (open_.empty()) return document_.root = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    return parent[key_] = std::move(value);
  }

  bool add_value(Json value) {
    insert(std::move(value));
    return true;
  }

  bool open(Json::value_t type) {
    if (open_.size() == deepest_document) fail("it is nested more than {} deep", deepest_document);
    if (open_.size() == 1) is_in_model_ = key_ == "model" && type == Json::value_t::object;
    const bool is_model_field = is_in_model_ && open_.size() == 2;
    open_.push_back(&insert(type));
    const bool is_array = type == Json::value_t::array;
    if (is_model_field && key_ == "vocab") table_ = is_array ? Table::scores : Table::ids;
    if (is_model_field && key_ == "merges") table_ = Table::merges;
    return true;
  }

  bool close() {
    table_ = Table::none;
    open_.pop_back();
    return true;
  }

  TokenizerDocument& document_;
  /// The objects and arrays that have yet to close, from the root inwards.
  std::vector<Json*> open_;
  std::string key_;
  bool is_in_model_ = false;
  Table table_ = Table::none;
  /// The number of items so far, within a row of a table.
  std::optional<int> row_size_;
};

}  // namespace

TokenizerDocument parse_tokenizer_document(std::string_view text) {
  TokenizerDocument document;
  DocumentBuilder builder(document);
  Json::sax_parse(text, &builder);
  return document;
}

}  // namespace plait::tokenizing
