// An endpoint as one line of text.

#include <fmt/format.h>

#include <ostream>

#include "endpoints/endpoint_core.hpp"

namespace verbena {

std::string to_string(const Endpoint& endpoint) {
  std::string line(to_string(endpoint.state()));
  if (detail::EndpointCore::of(endpoint).queues() != nullptr) {
    const QueuePairCounters counters = endpoint.counters();
    line = fmt::format(
        "{} {} {} sends={} bytes_sent={} bytes_received={} served={} outstanding={} oldest={}us receives={} "
        "not_ready={}",
        endpoint.remote_address().to_string(), to_string(endpoint.transport()), line, counters.sends_posted,
        counters.bytes_sent, counters.bytes_received, counters.requests_served, counters.sends_outstanding,
        counters.oldest_request_age.count(), counters.receives_outstanding, counters.receiver_not_ready);
  }
  const std::optional<Error> error = endpoint.error();
  return error ? fmt::format("{} error: {}", line, error->what()) : line;
}

std::ostream& operator<<(std::ostream& stream, const Endpoint& endpoint) {
  return stream << to_string(endpoint);
}

}  // namespace verbena
