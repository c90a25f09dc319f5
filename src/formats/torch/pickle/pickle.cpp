// The stack machine that Python's pickletools module describes.
#include "formats/torch/pickle/pickle.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <unordered_map>

namespace plait::pickle {

using Kind = PickleValue::Kind;

/// Room for two million values. A tensor takes about twenty.
constexpr std::size_t least_pickle_bytes = 256 * mebibyte;

class Reader::Machine {
 public:
  explicit Machine(Reader& reader) : reader_(reader) {}

  const PickleValue& run() {
    for (std::uint8_t code = number(1); code != stop; code = number(1)) {
      const auto found = instructions().find(code);
      if (found == instructions().end())
        fail("it is damaged, or is a pickle of protocol 0 or 1: it has the opcode {:#04x}", code);
      found->second(*this);
    }
    return *pop();
  }

 private:
  using Values = std::vector<const PickleValue*>;
  using Instruction = void (*)(Machine&);
  static constexpr std::uint8_t stop = '.';

  static const std::map<std::uint8_t, Instruction>& instructions();

  /// Little-endian and unsigned.
  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, reader_.take(bytes).data(), bytes);
    return value;
  }

  std::string line() {
    const std::size_t end = as_text(reader_.rest_).find('\n');
    const std::string text(as_text(reader_.take(end)));
    reader_.take(1);
    return text;
  }

  void push(PickleValue value) {
    reader_.room_.spend(sizeof value + value.text.size() + std::span(value.items).size_bytes());
    stack_.push_back(&reader_.values_.emplace_back(std::move(value)));
  }
  void push_integer(std::uint64_t bits) {
    push({.kind = Kind::integer, .integer = static_cast<std::int64_t>(bits)});
  }
  void push_text(std::size_t count) {
    push({.kind = Kind::text, .text = std::string(as_text(reader_.take(count)))});
  }
  void push_list(Values items) { push({.kind = Kind::list, .items = std::move(items)}); }

  /// In two's complement.
  void push_long(std::size_t bytes) {
    if (bytes > sizeof(std::int64_t)) return push_text(bytes);
    const std::uint64_t sign = bytes == 0 ? 0 : std::uint64_t{1} << ((8 * bytes) - 1);
    push_integer((number(bytes) ^ sign) - sign);
  }

  PickleValue* top() {
    if (stack_.empty()) fail("it is damaged: its pickle takes a value that is not there");
    return stack_.back();
  }

  PickleValue* pop() {
    PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  Values pop(std::size_t count) {
    Values values;
    while (values.size() < count) values.push_back(pop());
    std::ranges::reverse(values);
    return values;
  }

  Values pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size())
      fail("it is damaged: its pickle lacks a mark");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void append(const Values& items) {
    Values& list = top()->kind == Kind::list ? top()->items : top()->appended;
    list.insert(list.end(), items.begin(), items.end());
  }

  void set(const Values& pairs) {
    reader_.room_.spend(sizeof(Values) + std::span(pairs).size_bytes());
    for (std::size_t i = 0; i + 1 < pairs.size(); i += 2)
      top()->entries.emplace_back(pairs[i], pairs[i + 1]);
  }

  void remember(std::uint64_t slot) { memo_[slot] = top(); }
  void recall(std::uint64_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) fail("it is damaged: its pickle refers to a value that it never had");
    stack_.push_back(found->second);
  }

  void push_global(const std::string& module, const std::string& name) {
    push({.kind = Kind::global, .text = module + "." + name});
  }

  /// `call` starts with a global and its arguments.
  void push_object(const Values& call) {
    const Values& arguments = call[1]->items;
    if (call[0]->text != "collections.OrderedDict")
      return push({.kind = Kind::object, .text = call[0]->text, .items = arguments});
    push({.kind = Kind::dict});
    // Python 2 passes a list of pairs.
    for (const PickleValue* pair : arguments.empty() ? arguments : arguments[0]->items)
      set(pair->items);
  }

  Reader& reader_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, PickleValue*> memo_;
};

const std::map<std::uint8_t, Reader::Machine::Instruction>& Reader::Machine::instructions() {
  using M = Machine;
  static const std::map<std::uint8_t, Instruction> table{
      {0x80 /* PROTO */, [](M& m) { m.number(1); }},
      {0x95 /* FRAME */, [](M& m) { m.number(8); }},
      {'(' /* MARK */, [](M& m) { m.marks_.push_back(m.stack_.size()); }},
      {'0' /* POP */, [](M& m) { m.pop(); }},
      {'1' /* POP_MARK */, [](M& m) { m.pop_to_mark(); }},

      {'N' /* NONE */, [](M& m) { m.push({}); }},
      {0x88 /* NEWTRUE */, [](M& m) { m.push({.kind = Kind::boolean, .integer = 1}); }},
      {0x89 /* NEWFALSE */, [](M& m) { m.push({.kind = Kind::boolean}); }},
      {'K' /* BININT1 */, [](M& m) { m.push_integer(m.number(1)); }},
      {'M' /* BININT2 */, [](M& m) { m.push_integer(m.number(2)); }},
      {'J' /* BININT */, [](M& m) { m.push_long(4); }},
      {0x8a /* LONG1 */, [](M& m) { m.push_long(m.number(1)); }},
      {0x8b /* LONG4 */, [](M& m) { m.push_long(m.number(4)); }},
      {'G' /* BINFLOAT */,
       [](M& m) {
         m.push(
             {.kind = Kind::real, .real = std::bit_cast<double>(__builtin_bswap64(m.number(8)))});
       }},

      {'U' /* SHORT_BINSTRING */, [](M& m) { m.push_text(m.number(1)); }},
      {'C' /* SHORT_BINBYTES */, [](M& m) { m.push_text(m.number(1)); }},
      {0x8c /* SHORT_BINUNICODE */, [](M& m) { m.push_text(m.number(1)); }},
      {'T' /* BINSTRING */, [](M& m) { m.push_text(m.number(4)); }},
      {'B' /* BINBYTES */, [](M& m) { m.push_text(m.number(4)); }},
      {'X' /* BINUNICODE */, [](M& m) { m.push_text(m.number(4)); }},
      {0x8d /* BINUNICODE8 */, [](M& m) { m.push_text(m.number(8)); }},
      {0x8e /* BINBYTES8 */, [](M& m) { m.push_text(m.number(8)); }},
      {0x96 /* BYTEARRAY8 */, [](M& m) { m.push_text(m.number(8)); }},

      {')' /* EMPTY_TUPLE */, [](M& m) { m.push_list({}); }},
      {']' /* EMPTY_LIST */, [](M& m) { m.push_list({}); }},
      {0x8f /* EMPTY_SET */, [](M& m) { m.push_list({}); }},
      {0x85 /* TUPLE1 */, [](M& m) { m.push_list(m.pop(1)); }},
      {0x86 /* TUPLE2 */, [](M& m) { m.push_list(m.pop(2)); }},
      {0x87 /* TUPLE3 */, [](M& m) { m.push_list(m.pop(3)); }},
      {'t' /* TUPLE */, [](M& m) { m.push_list(m.pop_to_mark()); }},
      {0x91 /* FROZENSET */, [](M& m) { m.push_list(m.pop_to_mark()); }},
      {'a' /* APPEND */, [](M& m) { m.append(m.pop(1)); }},
      {'e' /* APPENDS */, [](M& m) { m.append(m.pop_to_mark()); }},
      {0x90 /* ADDITEMS */, [](M& m) { m.append(m.pop_to_mark()); }},
      {'}' /* EMPTY_DICT */, [](M& m) { m.push({.kind = Kind::dict}); }},
      {'s' /* SETITEM */, [](M& m) { m.set(m.pop(2)); }},
      {'u' /* SETITEMS */, [](M& m) { m.set(m.pop_to_mark()); }},

      {'q' /* BINPUT */, [](M& m) { m.remember(m.number(1)); }},
      {'r' /* LONG_BINPUT */, [](M& m) { m.remember(m.number(4)); }},
      {0x94 /* MEMOIZE */, [](M& m) { m.remember(m.memo_.size()); }},
      {'h' /* BINGET */, [](M& m) { m.recall(m.number(1)); }},
      {'j' /* LONG_BINGET */, [](M& m) { m.recall(m.number(4)); }},

      {'c' /* GLOBAL */,
       [](M& m) {
         const std::string module = m.line();
         m.push_global(module, m.line());
       }},
      {0x93 /* STACK_GLOBAL */,
       [](M& m) {
         const Values names = m.pop(2);
         m.push_global(names[0]->text, names[1]->text);
       }},
      {'R' /* REDUCE */, [](M& m) { m.push_object(m.pop(2)); }},
      {0x81 /* NEWOBJ */, [](M& m) { m.push_object(m.pop(2)); }},
      {0x92 /* NEWOBJ_EX */, [](M& m) { m.push_object(m.pop(3)); }},
      {'b' /* BUILD */,
       [](M& m) {
         const PickleValue* state = m.pop();
         m.top()->state = state;
       }},
      {'Q' /* BINPERSID */,
       [](M& m) { m.push({.kind = Kind::reference, .items = m.pop()->items}); }},
  };
  return table;
}

const PickleValue* PickleValue::find(std::string_view key) const {
  const auto found = std::ranges::find_if(entries, [key](const auto& entry) {
    return entry.first->kind == Kind::text && entry.first->text == key;
  });
  return found == entries.end() ? nullptr : found->second;
}

Reader::Reader(Bytes bytes)
    : rest_(bytes), room_(Allowance::for_file(bytes.size(), least_pickle_bytes, "its pickle")) {}

const PickleValue& Reader::next() { return Machine(*this).run(); }

Bytes Reader::take(std::size_t count) {
  if (count > rest_.size()) fail("it is truncated");
  const Bytes taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

}  // namespace plait::pickle
