#pragma once

#include <cstddef>
#include <string>

#include "support/child_process.hpp"
#include "support/verbs/side.hpp"

namespace verbena::test {

/// A connection whose server is another process. That process registers memory that holds pattern 1, and then
/// sleeps outside the library, except to carry out an order:
///
/// | Order | The process |
/// |---|---|
/// | `sleep` | goes back to sleep |
/// | `compute` | spins outside the library until the next order |
/// | `poll` | polls for a few milliseconds |
/// | `keep-polling` | polls until the next order |
/// | `arm` | arms its completion queues |
/// | `receive` | posts a receive for all of its memory |
/// | `expect SEED` | fails unless its memory holds that pattern |
/// | `stream REMOTE` | writes its memory to REMOTE (see to_line()) until that fails |
/// | `fork` | forks a child that lives until the input ends |
/// | `exit` | calls `exit(0)`, destroying nothing |
class RemoteEnd {
 public:
  /// Both ends get memory of one `placement`; the process has `size` bytes of it.
  RemoteEnd(const Target& target, Placement placement, std::size_t size,
            const ConnectionOptions& options = {});

  /// Returns once the order has been carried out or, if it has no end of its own, begun.
  void order(const std::string& line);
  /// The process's held_bytes().
  std::size_t held_bytes();

  ChildProcess process;
  Side local;           ///< The client, in this process.
  RemoteBuffer memory;  ///< The other process's.
};

}  // namespace verbena::test
