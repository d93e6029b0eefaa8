#pragma once

#include "provider/software/seams.hpp"

namespace verbena::software {

/// The instruments that this process's environment asks for, as they stand at the first call. All its devices
/// share them.
const Seams& instruments();
/// Whether the environment asks for the checker.
bool is_check_wanted() noexcept;

}  // namespace verbena::software
