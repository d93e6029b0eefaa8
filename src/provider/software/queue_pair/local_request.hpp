#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "provider/software/memory/window.hpp"
#include "verbena/verbs/work_completion.hpp"

namespace verbena::software {

struct Invalidation {
  std::uint32_t key;
};

/// What no device can carry out, and an adapter finds so only when its turn has come.
struct MalformedRequest {
  CompletionStatus status;
  std::string why;
};

/// A request that never leaves. The engine carries it out once all before it are done, with or without a
/// link.
using LocalRequest = std::variant<WindowBinding, Invalidation, MalformedRequest>;

}  // namespace verbena::software
