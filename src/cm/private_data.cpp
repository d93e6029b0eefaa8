#include "verbena/cm/connection_options.hpp"

namespace verbena {

// Inlined into a caller's designated initialiser, this draws a false maybe-uninitialized warning from GCC 12.
PrivateData::~PrivateData() = default;

}  // namespace verbena
