// The vector functions against the C library in long double, or against the plain kernels.
#include <bit>
#include <limits>
#include <numbers>

#include "instruction_sets.hpp"

namespace plait::checks {
namespace {

struct Bound {
  const char* name;
  Tensor (*function)(const Tensor&);
  long double (*exact)(long double);
  /// For float32. The bound for float64 is half as much again.
  double ulps;
  /// An error this small passes, however many ulps it is. For float64 it is 2⁻²⁷ of this.
  double absolute = 0;
};

constexpr double smallest_normal = std::numeric_limits<float>::min();

long double logistic(long double x) { return 1 / (1 + std::exp(-x)); }

/// By Newton's method, from the result under test.
long double error_of_erfinv(long double x, long double y) {
  const long double excess = std::abs(y) < 0.5
                                 ? std::erf(y) - x
                                 : std::copysign(1, x) * (1 - std::abs(x) - std::erfc(std::abs(y)));
  return excess * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi_v<long double>);
}

const auto bounds = std::to_array<Bound>({
    {"exp", exp, std::exp, 2, 2 * smallest_normal},
    {"expm1", expm1, std::expm1, 4},
    {"log", log, std::log, 3},
    {"log1p", log1p, std::log1p, 3},
    {"log2", log2, std::log2, 4},
    {"log10", log10, std::log10, 4},
    {"sin", sin, std::sin, 2},
    {"cos", cos, std::cos, 2},
    {"tan", tan, std::tan, 4},
    {"asin", asin, std::asin, 3},
    {"acos", acos, std::acos, 2},
    {"atan", atan, std::atan, 3},
    {"sinh", sinh, std::sinh, 4},
    {"cosh", cosh, std::cosh, 3},
    {"tanh", tanh, std::tanh, 3},
    {"asinh", asinh, std::asinh, 4},
    {"acosh", acosh, std::acosh, 4},
    {"atanh", atanh, std::atanh, 4},
    {"erf", erf, std::erf, 3},
    {"floor", floor, std::floor, 0},
    {"ceil", ceil, std::ceil, 0},
    {"trunc", trunc, std::trunc, 0},
    {"sigmoid", sigmoid, logistic, 4, smallest_normal},
    {"silu", silu, [](long double x) { return x * logistic(x); }, 4, 100 * smallest_normal},
    {"softplus", softplus,
     [](long double x) { return std::max(x, 0.0L) + std::log1p(std::exp(-std::abs(x))); }, 4,
     2 * smallest_normal},
    {"gelu", [](const Tensor& x) { return gelu(x); },
     [](long double x) { return x * std::erfc(-x / std::numbers::sqrt2_v<long double>) / 2; }, 4,
     5e-8},
    {"gelu_tanh", [](const Tensor& x) { return gelu(x, GeluApproximation::tanh); },
     [](long double x) {
       return x * logistic(std::sqrt(8 / std::numbers::pi_v<long double>) *
                           (x + 0.044715L * x * x * x));
     },
     4, 5e-8},
});

/// Every exponent and sign, the special values, and a fine grid where the functions bend.
std::vector<float> arguments() {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<float> values{0.0F, -0.0F, infinity, -infinity, 88.72F, 88.73F, 1, -1};
  for (std::uint64_t bits = 0; bits >> 32U == 0; bits += 299'993)
    values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  for (int i = -10'000; i < 10'000; ++i) values.push_back(static_cast<float>(i) / 1021);
  return values;
}

using VectorMath = OnEachInstructionSet;

template <class T>
long double ulp_of(long double exact) {
  const T size = std::abs(static_cast<T>(exact));
  return size - std::nextafter(size, T{-1});
}

template <class T>
void check_bounds() {
  const std::vector<float> x = arguments();
  constexpr bool is_float = std::is_same_v<T, float>;
  const auto results_of = [&](Tensor (*function)(const Tensor&)) {
    return compile(of<1>(function))({tensor(x).astype(dtype_of<T>)})[0].template to_vector<T>();
  };
  for (const Bound& bound : bounds) {
    const std::vector<T> y = results_of(bound.function);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const long double exact = bound.exact(x[i]);
      const long double allowed =
          std::max<long double>(bound.ulps * (is_float ? 1 : 1.5) * ulp_of<T>(exact),
                                bound.absolute * (is_float ? 1 : 0x1p-27));
      const bool right =
          std::isfinite(static_cast<T>(exact))
              ? std::abs(y[i] - exact) <= allowed
              : y[i] == static_cast<T>(exact) || (std::isnan(y[i]) && std::isnan(exact));
      ASSERT_TRUE(right &&
                  (x[i] != 0 || std::isnan(exact) || std::signbit(y[i]) == std::signbit(exact)))
          << bound.name << "(" << x[i] << ") is off by " << y[i] - exact << " from " << exact;
    }
  }
  const std::vector<T> y = results_of(erfinv);
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (std::abs(x[i]) >= 1) continue;
    ASSERT_FALSE(std::abs(error_of_erfinv(x[i], y[i])) > 4 * ulp_of<T>(y[i])) << x[i];
    ASSERT_EQ(std::isnan(y[i]), std::isnan(x[i])) << x[i];
  }
}

TEST_P(VectorMath, StaysWithinItsBoundsInFloat32) { check_bounds<float>(); }
TEST_P(VectorMath, StaysWithinItsBoundsInFloat64) { check_bounds<double>(); }

TEST_P(VectorMath, KeepsWholeResultsExact) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const auto expect_exact = [&](Tensor (*function)(const Tensor&), const Tensor& x,
                                  const Tensor& y) {
      expect_close(compile(of<1>(function))({x.astype(dtype)})[0], y.astype(dtype), 0);
    };
    const Tensor exponents = arange(0, 11);
    expect_exact(log10, pow(10, exponents), exponents);
    expect_exact(log2, pow(2, exponents * 5), exponents * 5);
    expect_exact([](const Tensor& x) { return pow(-3, x); }, exponents, pow(-3, exponents));
    expect_exact(cos, zeros({3}), ones({3}));
  }
}

/// Each pair of these is tried, in each dtype.
Tensor awkward_numbers(DType dtype) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const std::vector<double> reals{
      0,          -0.0,   1,       -1,    2,        -2,         3,           -3,
      0.1,        0.3,    -0.7,    7.5,   127,      -128,       255,         1e-40,
      32767,      -32768, 65519,   65520, 3e-8,     0x1p24 + 1, 0x1p31 - 1,  -0x1p31,
      0x1p32 - 1, 1e18,   -0x1p63, 1e30,  infinity, -infinity,  std::nan("")};
  const ReferenceScope plainly;
  return tensor(reals).astype(dtype);
}

/// The dtypes that kernels compute in.
std::vector<DType> number_dtypes() {
  std::vector<DType> all;
  for (int i = 0; !is_narrow(static_cast<DType>(i)); ++i) all.push_back(static_cast<DType>(i));
  return all;
}

/// Compares with the plain kernels, each element by itself. `tolerance` is relative.
void check_each(const Function& function, const Tensors& inputs, double tolerance = 0) {
  const Tensor actual = compile(function)(inputs)[0];
  const ReferenceScope plainly;
  const Tensor expected = function(inputs)[0];
  if (!is_floating(actual.dtype())) {
    ASSERT_EQ(actual.to_vector<std::int64_t>(), expected.to_vector<std::int64_t>());
    return;
  }
  const std::vector got = actual.to_vector<double>();
  const std::vector wanted = expected.to_vector<double>();
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool is_near =
        got[i] == wanted[i] || std::abs(got[i] - wanted[i]) < tolerance * std::abs(wanted[i]);
    ASSERT_TRUE(std::isnan(wanted[i]) ? std::isnan(got[i])
                                      : is_near && std::signbit(got[i]) == std::signbit(wanted[i]))
        << "element " << i << " is " << got[i] << ", not " << wanted[i];
  }
}

TEST_P(VectorMath, DividesAndComparesAsThePlainKernelsDo) {
  using Binary = Tensor (*)(const TensorLike&, const TensorLike&);
  const std::array<Binary, 9> exact{fmod,     remainder, floor_divide, trunc_divide, multiply,
                                    subtract, less,      less_equal,   not_equal};
  for (const DType dtype : number_dtypes()) {
    const Tensor x = awkward_numbers(dtype);
    const Tensors pairs{expand_dims(x, 1), x};
    for (std::size_t i = 0; i < exact.size(); ++i) {
      SCOPED_TRACE(testing::Message() << to_string(dtype) << ", op " << i);
      check_each(of<2>(exact[i]), pairs);
    }
    if (dtype != DType::float32 && dtype != DType::float64) continue;
    const double epsilon = dtype == DType::float32 ? 0x1p-23 : 0x1p-52;
    check_each(of<2>(Binary{pow}), pairs, epsilon);
    check_each(of<2>(Binary{atan2}), pairs, 3 * epsilon);
  }
}

TEST_P(VectorMath, ConvertsAsThePlainKernelDoes) {
  // Without the numbers beyond the range of int32, floats take the quick way to integers.
  constexpr std::int64_t ordinary = 22;
  for (const DType from : number_dtypes()) {
    const Tensor x = awkward_numbers(from);
    for (const DType to : number_dtypes()) {
      SCOPED_TRACE(testing::Message() << to_string(from) << " to " << to_string(to));
      const Function cast = of<1>([to](const Tensor& y) { return y.astype(to); });
      check_each(cast, {x});
      check_each(cast, {slice(x, 0, ordinary)});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, VectorMath, VectorMath::all(), VectorMath::name);

}  // namespace
}  // namespace plait::checks
