#include "verbena/base/version.hpp"

namespace verbena {

std::string_view version() noexcept { return VERBENA_VERSION; }

}  // namespace verbena
