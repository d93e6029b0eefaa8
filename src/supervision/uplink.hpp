#pragma once

#include "base/descriptor.hpp"
#include "supervision/record.hpp"

namespace verbena::supervision {

/// A process's connection to the command that supervises it. Thread-safe.
class Uplink {
 public:
  /// Throws if that variable names no supervisor, or it cannot be reached.
  explicit Uplink(const char* variable);
  Uplink() : Uplink(address_variable) {}

  /// It waits while the command is behind, so that nothing is lost. Once the command has gone, it does
  /// nothing.
  void send(const Record& record) const;

 private:
  base::Descriptor socket_;
};

}  // namespace verbena::supervision
