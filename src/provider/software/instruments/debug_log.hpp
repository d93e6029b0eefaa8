#pragma once

#include "provider/software/seams.hpp"

namespace verbena::software {

/// A line, with the time and the process, for each control call, change of state, event and failed
/// completion.
class DebugLog final : public Observer {
 public:
  void observe(const Happening& happening) noexcept override;
};

}  // namespace verbena::software
