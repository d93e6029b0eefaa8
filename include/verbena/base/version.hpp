#pragma once

#include <string_view>

#include "verbena/base/export.hpp"

namespace verbena {

/// The version of the library that is running, such as "0.3.0".
VERBENA_API std::string_view version() noexcept;

}  // namespace verbena
