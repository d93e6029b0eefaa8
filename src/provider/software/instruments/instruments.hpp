#pragma once

#include "provider/software/seams.hpp"

namespace verbena::software {

/// The instruments that this process's environment asks for, as they stand at the first call. All its devices
/// share them.
const Seams& instruments();

}  // namespace verbena::software
