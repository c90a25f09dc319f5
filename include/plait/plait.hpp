// All of plait.
#pragma once

#include "plait/autograd.hpp"
#include "plait/compile.hpp"
#include "plait/creation.hpp"
#include "plait/device.hpp"
#include "plait/dtype.hpp"
#include "plait/elementwise.hpp"
#include "plait/error.hpp"
#include "plait/functional.hpp"
#include "plait/manipulation.hpp"
#include "plait/model.hpp"
#include "plait/module.hpp"
#include "plait/reduction.hpp"
#include "plait/scalar.hpp"
#include "plait/tensor.hpp"
