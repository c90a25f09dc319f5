// CUDA C++ that NVRTC compiles without any headers, since users may have only the libraries.
#include "backends/cuda/dialect.hpp"

#include <fmt/format.h>

namespace plait::cuda {

const std::string_view prelude = R"(
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

struct f16 {
  u16 bits;
  f16() = default;
  explicit f16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

struct bf16 {
  u16 bits;
  bf16() = default;
  explicit bf16(float x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const u32 word = __float_as_uint(x);
    bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
  }
  operator float() const { return __uint_as_float(u32(bits) << 16); }
};

#define pick(condition, yes, no) ((condition) ? (yes) : (no))

template <class T> constexpr bool is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }
template <class T> T plait_idiv(T a, T b) {
  return b == 0 ? T(0) : is_minus_one(b) ? T(0 - u64(a)) : T(a / b);
}
template <class T> T plait_imod(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : T(a % b); }
template <class T> T plait_ipow(T a, T b) {
  if (b < 0) return a == 1 || is_minus_one(a) ? T(b & 1 ? a : 1) : T(0);
  u64 power = 1;
  for (u64 base = a, rest = b; rest != 0; rest >>= 1, base *= base) {
    if (rest & 1) power *= base;
  }
  return T(power);
}

// Python rounds a quotient down where C rounds it toward zero.
template <class T> bool rounded_up(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }
template <class T> T plait_floor_divide(T a, T b) {
  return plait_idiv(a, b) - rounded_up(plait_imod(a, b), b);
}
template <class T> T plait_remainder(T a, T b) {
  const T rest = plait_imod(a, b);
  return rounded_up(rest, b) ? rest + b : rest;
}
template <class T> T real_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T quotient = rint((a - rest) / b) - rounded_up(rest, b);
  return quotient == 0 ? copysign(T(0), a / b) : quotient;
}
template <class T> T real_remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(T(0), b) : rounded_up(rest, b) ? rest + b : rest;
}
inline float plait_floor_divide(float a, float b) { return real_floor_divide(a, b); }
inline double plait_floor_divide(double a, double b) { return real_floor_divide(a, b); }
inline float plait_remainder(float a, float b) { return real_remainder(a, b); }
inline double plait_remainder(double a, double b) { return real_remainder(a, b); }

template <int bytes> struct Word { using type = uint4; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<4> { using type = u32; };
template <> struct Word<2> { using type = u16; };

template <class T, class Register, int width> void load_vector(Register (&to)[width], const T* from) {
  T elements[width];
  typename Word<sizeof elements>::type word;
#pragma unroll
  for (int i = 0; i < sizeof elements / sizeof word; ++i) {
    word = reinterpret_cast<const decltype(word)*>(from)[i];
    memcpy(elements + i * (sizeof word / sizeof(T)), &word, sizeof word);
  }
#pragma unroll
  for (int v = 0; v < width; ++v) to[v] = Register(elements[v]);
}
template <class T, class Register, int width> void store_vector(const Register (&from)[width], T* to) {
  T elements[width];
#pragma unroll
  for (int v = 0; v < width; ++v) elements[v] = T(from[v]);
  typename Word<sizeof elements>::type word;
#pragma unroll
  for (int i = 0; i < sizeof elements / sizeof word; ++i) {
    memcpy(&word, elements + i * (sizeof word / sizeof(T)), sizeof word);
    reinterpret_cast<decltype(word)*>(to)[i] = word;
  }
}

template <class T> T low_bytes(i64 word) {
  T x;
  memcpy(&x, &word, sizeof x);
  return x;
}

template <class T> void atomic_add(T* to, T x) { atomicAdd(to, x); }
inline void atomic_add(i64* to, i64 x) { atomicAdd(reinterpret_cast<u64*>(to), u64(x)); }

// A kernel may start while the one before it still runs, and lets the next one start likewise.
inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// This may come before await_inputs(), since the second-level cache is coherent.
inline void prefetch(const void* element) {
#if __CUDA_ARCH__ >= 900
  asm volatile("prefetch.global.L2 [%0];" :: "l"(element));
#endif
}

// One value for each warp of a block of rows, and a vector for each thread of a block of columns.
__shared__ u64 warp_values[512 / 32];
__shared__ u64 thread_values[256 * 8];

template <class T, class Op> void combine_x(T& x, Op op) {
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (step < blockDim.x) x = op(x, T(__shfl_xor_sync(~0U, x, step)));
  }
  const int warps = blockDim.x / 32;
  if (warps <= 1) return;
  T* const values = reinterpret_cast<T*>(warp_values) + threadIdx.y * warps;
  __syncthreads();
  if (threadIdx.x % 32 == 0) values[threadIdx.x / 32] = x;
  __syncthreads();
  x = values[0];
#pragma unroll 1
  for (int warp = 1; warp < warps; ++warp) x = op(x, values[warp]);
}

template <class T, int width, class Op> void combine_y(T (&x)[width], Op op) {
  if (blockDim.y == 1) return;
  const auto slot = [](int lane, int v) -> T& {
    return reinterpret_cast<T*>(thread_values)[(v * blockDim.y + lane) * blockDim.x + threadIdx.x];
  };
  const int lane = threadIdx.y;
  __syncthreads();
  for (int half = blockDim.y / 2;; half /= 2) {
    // The upper half of the lanes that are left hands over, and at last the first one does.
    if (half == 0 ? lane == 0 : lane / half == 1) {
#pragma unroll
      for (int v = 0; v < width; ++v) slot(lane, v) = x[v];
    }
    __syncthreads();
    if (half == 0) break;
    if (lane < half) {
#pragma unroll
      for (int v = 0; v < width; ++v) x[v] = op(x[v], slot(lane + half, v));
    }
  }
#pragma unroll
  for (int v = 0; v < width; ++v) x[v] = slot(0, v);
}

)";

std::string_view type_of(DType dtype) {
  // In the order of DType.
  constexpr std::array<std::string_view, 13> types{"bool", "u8",    "u16",   "u32", "u64",
                                                   "i8",   "i16",   "i32",   "i64", "f16",
                                                   "bf16", "float", "double"};
  return types.at(static_cast<std::size_t>(dtype));
}

namespace {

using fmt::format;
using gpu::Parameter;

std::string cast(const std::string& value, DType dtype) {
  return format("static_cast<{}>({})", type_of(dtype), value);
}

class CudaDialect final : public gpu::Dialect {
  [[nodiscard]] std::string program(const gpu::Source& source) const override {
    std::vector<std::string> parameters;
    parameters.reserve(source.parameters.size());
    for (const auto& [name, dtype, use, width] : source.parameters)
      parameters.push_back(
          format("{}{} {}", type_of(dtype), use == Parameter::Use::number ? "" : "*", name));
    std::string shared;
    for (const gpu::SharedArray& each : source.shared)
      shared += format("  __shared__ {};\n", array(each.dtype, each.name, each.length));
    return format(
        "extern \"C\" __global__ void __launch_bounds__(512) plait_kernel({}) {{\n{}{}}}\n",
        fmt::join(parameters, ", "), shared, source.body);
  }
  [[nodiscard]] Place place() const override {
    return {{"threadIdx.x", "threadIdx.y"},
            {"blockDim.x", "blockDim.y"},
            {"blockIdx.x", "blockIdx.y"},
            "gridDim.y"};
  }
  [[nodiscard]] std::string await_inputs() const override { return "await_inputs();"; }

  [[nodiscard]] std::string variable(DType dtype, std::string_view name,
                                     std::string_view value) const override {
    return format("{} {} = {}", type_of(dtype), name, value);
  }
  [[nodiscard]] std::string array(DType dtype, std::string_view name, int width) const override {
    return format("{} {}[{}]", type_of(dtype), name, width);
  }
  [[nodiscard]] std::string each(int width, Text statements) const override {
    return format("#pragma unroll\nfor (int v = 0; v < {}; ++v) {{\n{}}}", width, statements);
  }
  [[nodiscard]] std::string unroll_partly() const override { return "#pragma unroll 4"; }
  [[nodiscard]] std::string unroll_fully() const override { return "#pragma unroll"; }

  [[nodiscard]] std::string high_product() const override { return "__umulhi"; }
  [[nodiscard]] std::string convert(Text value, DType /*from*/, DType to) const override {
    return gpu::compute_dtype(to) == to ? cast(value, to) : cast(cast(value, to), DType::float32);
  }
  [[nodiscard]] std::string op_expression(const Op& op, DType operands, DType result,
                                          const std::array<std::string, 3>& values) const override {
    return cast(gpu::expression_of(op, operands, values, type_of(operands)), result);
  }
  [[nodiscard]] std::string as_index(Text value, DType index) const override {
    return index == DType::int64 ? value
                                 : format("pick({0} == int({0}), int({0}), 0x7fffffff)", value);
  }
  [[nodiscard]] std::string load(const Parameter& buffer, Text at) const override {
    return cast(format("{}[{}]", buffer.name, at), gpu::compute_dtype(buffer.dtype));
  }

  [[nodiscard]] std::string shared_atomic(bool adds, Text element, Text value) const override {
    return format("atomic{}(&{}, {})", adds ? "Add" : "Exch", element, value);
  }
  [[nodiscard]] std::string barrier() const override { return "__syncthreads();"; }
  [[nodiscard]] std::string store(const Parameter& buffer, Text at, Text value) const override {
    return format("{}[{}] = {};", buffer.name, at, cast(value, buffer.dtype));
  }
  [[nodiscard]] std::string load_vector(const Parameter& buffer, Text at,
                                        std::string_view array) const override {
    return format("load_vector({}, {} + ({}));", array, buffer.name, at);
  }
  [[nodiscard]] std::string store_vector(const Parameter& buffer, Text at,
                                         std::string_view array) const override {
    return format("store_vector({}, {} + ({}));", array, buffer.name, at);
  }
  [[nodiscard]] std::string atomic_add(const Parameter& buffer, Text at,
                                       Text value) const override {
    return format("atomic_add({} + ({}), {});", buffer.name, at, value);
  }
  [[nodiscard]] std::string report(const Parameter& buffer, Text index, Text size) const override {
    return format("*reinterpret_cast<longlong2*>({}) = longlong2{{{}, {}}};", buffer.name, index,
                  size);
  }
  [[nodiscard]] std::string combine(const gpu::Combination& parts,
                                    gpu::Source& /*source*/) const override {
    return format("combine_{0}({1}, []({2} a, {2} b) {{ return {3}; }});",
                  parts.axis == 0 ? 'x' : 'y', parts.name, type_of(parts.dtype),
                  op_expression(*parts.op, parts.dtype, parts.dtype, {"a", "b"}));
  }
};

const CudaDialect only;

}  // namespace

const gpu::Dialect& dialect = only;

std::string batched(const gpu::Program& program) {
  const std::size_t words = program.parameters.size() + 1;
  std::string source = format(R"(struct Table {{ i64 words[{0}]; }};
extern "C" __global__ void __launch_bounds__(512) plait_kernel(const __grid_constant__ Table table, int members) {{
  int member = 0;
  for (int step = 512; step > 0; step /= 2) {{
    if (member + step < members && table.words[(member + step) * {1}] <= ::blockIdx.x) member += step;
  }}
  const i64* const own = table.words + member * {1};
  const uint3 blockIdx{{::blockIdx.x - u32(own[0]), 0, 0}};
)",
                              batch_words, words);
  for (std::size_t i = 1; i < words; ++i) {
    const auto& [name, dtype, use, width] = program.parameters[i - 1];
    source += format("  const auto {} = low_bytes<{}{}>(own[{}]);\n", name, type_of(dtype),
                     use == Parameter::Use::number ? "" : "*", i);
  }
  return source + program.source.substr(program.source.find('\n') + 1);
}

}  // namespace plait::cuda
