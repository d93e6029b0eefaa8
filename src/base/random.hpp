#pragma once

#include <unistd.h>

#include "base/cancellation.hpp"
#include "base/errors.hpp"

namespace verbena::base {

/// Unpredictable, and never zero.
template <typename Integer>
Integer random_nonzero() {
  const CancellationGuard no_cancel;
  Integer value = 0;
  while (value == 0) {
    check_call(::getentropy(&value, sizeof value), "draw a random key");
  }
  return value;
}

}  // namespace verbena::base
