#include "provider/software/instruments/instruments.hpp"

#include "base/fork.hpp"
#include "base/logging.hpp"
#include "provider/software/instruments/debug_log.hpp"

namespace verbena::software {
namespace {

struct Instruments {
  Instruments() {
    if (base::is_logged(LogLevel::debug)) {
      seams.observers.push_back(&debug_log);
    }
  }

  DebugLog debug_log;
  Seams seams;
};

}  // namespace

const Seams& instruments() { return base::per_process<Instruments>().seams; }

}  // namespace verbena::software
