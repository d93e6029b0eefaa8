#include "provider/software/instruments/faults/orders.hpp"

#include <fmt/ranges.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <optional>
#include <vector>

#include "base/cancellation.hpp"
#include "supervision/order.hpp"

namespace verbena::software::faults {
namespace {

/// Throws unless the fault can fire in this process.
void check_whereabouts(const settings::Fault& fault) {
  if (!fault.program.empty() && fault.program != program_invocation_short_name) {
    base::fail(Errc::invalid_argument, "inject", "its program is {}", program_invocation_short_name);
  }
  std::vector<std::string> names;
  for (const std::shared_ptr<Device>& device : Device::all()) {
    names.push_back(device->description().name);
  }
  if (!fault.device.empty() && std::ranges::count(names, fault.device) == 0) {
    base::fail(Errc::invalid_argument, "inject", "it has no device {}; there are: {}", fault.device,
               fmt::join(names, ", "));
  }
}

}  // namespace

void Orders::take(DeviceCore& device, std::string_view words, base::Descriptor caller) {
  device.reactor().post(
      [this, text = std::string(words), socket = std::make_shared<base::Descriptor>(std::move(caller))] {
        carry_out(text, *socket);
      });
}

void Orders::carry_out(std::string_view words, const base::Descriptor& caller) {
  constexpr std::size_t most_remembered = 64;
  const auto answer = [&](std::string_view text) {
    base::uncancelled(::send, caller.get(), text.data(), text.size(), MSG_NOSIGNAL);
  };
  const std::scoped_lock lock(mutex_);
  try {
    const supervision::Order order = supervision::Order::from_words(words);
    std::optional<settings::Fault> fault;
    if (!order.fault.empty()) {
      fault = settings::parse_fault(order.fault);
      check_whereabouts(*fault);
    }
    answer(supervision::order_taken);
    if (std::ranges::count(latest_, order.identity) != 0) {
      return;
    }
    fault ? injector_().add({&*fault, 1}, order.seed) : injector_().clear();
    latest_.push_back(order.identity);
    if (latest_.size() > most_remembered) {
      latest_.pop_front();
    }
  } catch (const Error& error) {
    answer(error.cause());
  }
}

}  // namespace verbena::software::faults
