#include "bench/plan.hpp"
#include "fuzz/fuzz.hpp"
#include "wire.hpp"

// The plan that a client of `verbena bench` sends. Whatever is admitted fits the listener's memory and
// queues.

namespace verbena::fuzz {

using cli::Plan;

std::vector<std::vector<std::byte>> seeds() {
  return {Plan{.test = "send-bw"}.encode(), Plan{.test = "send-lat", .idle_connections = 5000}.encode(),
          Plan{.test = "send-bw", .size = 4096, .chain = 32, .payload = cli::Payload::verified}.encode()};
}

void try_input(std::span<const std::byte> input) {
  for (const char* test : {"send-bw", "send-lat"}) {
    const cli::Admission admission{.test = test};
    try {
      const Plan plan = admission.admit(input);
      require(Plan::decode(plan.encode()) == plan);
      require(plan.burst() > 0 && plan.burst() <= Plan::max_chain && plan.burst() % plan.chain == 0);
      require(plan.size > 0 && plan.size <= admission.max_memory / 2 / plan.slots());
      require(plan.idle_connections <= admission.max_idle_connections);
    } catch (const cli::ProtocolError& refusal) {
      require(*refusal.what() != '\0');
    }
  }
}

}  // namespace verbena::fuzz
