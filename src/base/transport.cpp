#include "verbena/base/transport.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace verbena {
namespace {

constexpr std::array every_transport{Transport::hardware, Transport::shm, Transport::tcp};

}  // namespace

std::string_view to_string(Transport transport) noexcept {
  switch (transport) {
    case Transport::hardware:
      return "hardware";
    case Transport::shm:
      return "shm";
    case Transport::tcp:
      return "tcp";
  }
  return "unknown";
}

TransportSet TransportSet::parse(std::string_view text) {
  constexpr std::string_view separators = ", \t\r\n";
  constexpr std::string_view remedy = "use auto, or a comma-separated set of hardware, shm and tcp";
  TransportSet parsed;
  for (std::size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(separators, start);
    const std::string_view word = text.substr(start, end - start);
    const auto* known = std::ranges::find_if(every_transport, [&](Transport transport) {
      return base::equals_ignoring_case(word, verbena::to_string(transport));
    });
    if (known != every_transport.end()) {
      parsed.bits_ |= bit(*known);
    } else if (base::equals_ignoring_case(word, "auto")) {
      parsed = all();
    } else {
      throw Error(Errc::invalid_argument, "read the transports", fmt::format("'{}' is not a transport", word),
                  remedy);
    }
    start = text.find_first_not_of(separators, end);
  }
  if (parsed.empty()) {
    throw Error(Errc::invalid_argument, "read the transports", "none is named", remedy);
  }
  return parsed;
}

TransportSet TransportSet::or_default() const {
  if (!empty()) {
    return *this;
  }
  const char* setting = std::getenv("VERBENA_TRANSPORT");  // NOLINT(concurrency-mt-unsafe): only read.
  if (setting == nullptr || base::trim(setting).empty()) {
    return all();
  }
  try {
    return parse(setting);
  } catch (const Error& error) {
    throw base::restate(error, "read VERBENA_TRANSPORT");
  }
}

std::string TransportSet::to_string() const {
  std::string text;
  for (const Transport transport : every_transport) {
    if (contains(transport)) {
      text += text.empty() ? "" : ",";
      text += verbena::to_string(transport);
    }
  }
  return text.empty() ? "auto" : text;
}

}  // namespace verbena
