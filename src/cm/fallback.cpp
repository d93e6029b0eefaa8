// How a client that began on an adapter comes to use the software device.
//
// Its queue pair cannot move, so the application has to set up again. That is asked of it only once something
// is known to listen in software, and until then the adapter keeps its chance.

#include <algorithm>

#include "base/logging.hpp"
#include "cm/connection_state.hpp"

namespace verbena::detail {

std::shared_ptr<provider::Connection> ConnectionState::open_in_software() const {
  ConnectionOptions options = options_;
  options.transports = options.transports.without(Transport::hardware);
  return cm::open_connection(facts_.bound, destination_, options).connection;
}

void ConnectionState::resolve_in_software(const Error& adapter_error) {
  can_fall_back_ = false;
  std::exchange(connection_, nullptr)->close();
  detour_ = fmt::format("the adapter found no route ({})", adapter_error.cause());
  try {
    connection_ = open_in_software();
    connection_->resolve(destination_deadline_, sink_->handler(attempt_ = ++attempts_));
  } catch (...) {
    report_address_error();
  }
}

void ConnectionState::allow_fallback(Deadline deadline) {
  // A host with no adapter never answers. Neither, for a while, does a server that is busy.
  constexpr Clock::duration longest_silence = std::chrono::seconds(2);
  const Deadline now = Clock::now();
  fallback_ = {.deadline = deadline,
               .silence = std::min(longest_silence, (std::max(deadline, now) - now) / 2)};
  // iWARP speaks to the tcp transport, so that would be just as silent.
  if (!connection_->capabilities().iwarp_framing) {
    connection_->remind_at(now + fallback_->silence);
  }
}

std::optional<provider::Event> ConnectionState::on_adapter_event(Fallback& fallback, provider::Event event) {
  const bool found_nobody =
      event.type == EventType::unreachable || (event.error && event.error->code() == Errc::refused);
  if (event.is_reminder) {
    dial_software(fallback);
    return std::nullopt;
  }
  if (found_nobody && dial_software(fallback)) {
    fallback.failure = std::move(event);
    return std::nullopt;
  }
  if (event.type != EventType::port_down && event.type != EventType::port_up &&
      event.type != EventType::address_changed) {
    end_fallback();
  }
  return event;
}

bool ConnectionState::dial_software(Fallback& fallback) noexcept {
  try {
    if (!fallback.software && Clock::now() < fallback.deadline) {
      fallback.software = open_in_software();
      fallback.software->resolve(fallback.deadline, sink_->handler(fallback.attempt = ++attempts_));
    }
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "cannot try the software transports: {}", error.what());
    fallback.hang_up();
  }
  return fallback.software != nullptr;
}

std::optional<provider::Event> ConnectionState::on_software_dialed(Fallback& fallback,
                                                                   const provider::Event& event) {
  if (!event.error && !sink_->saw_established()) {
    const std::string& device = facts_.path.value().device->description().name;
    detour_ = fallback.failure ? fmt::format("device {} found nobody ({})", device,
                                             fallback.failure->error.value().cause())
                               : fmt::format("device {} got no answer", device);
    provider::Path path = path_of(*fallback.software);
    std::exchange(connection_, std::move(fallback.software))->close();
    sink_->forget_established();
    attempt_ = fallback.attempt;
    fallback_.reset();
    can_fall_back_ = false;
    facts_.path = std::move(path);
    facts_.queue_pair.reset();
    stage_ = Stage::address_resolved;
    return provider::Event{.type = EventType::address_resolved};
  }
  fallback.hang_up();
  std::optional<provider::Event> failure = std::move(fallback.failure);
  if (failure) {
    fallback_.reset();
    has_tried_software_ = true;
  } else {
    connection_->remind_at(Clock::now() + fallback.silence);  // The server may be starting.
  }
  return failure;
}

void ConnectionState::Fallback::hang_up() noexcept {
  if (software) {
    std::exchange(software, nullptr)->close();
  }
  attempt = 0;
}

void ConnectionState::end_fallback() noexcept {
  if (fallback_) {
    fallback_->hang_up();
    fallback_.reset();
  }
}

provider::Path ConnectionState::path_of(const provider::Connection& connection) const {
  provider::Path path = connection.path();
  if (!detour_.empty()) {
    path.reason = fmt::format("{}, and {}", detour_, path.reason);
    base::log(LogLevel::warning, "connecting to {} over {}: {}", path.remote.to_string(),
              to_string(path.transport), path.reason);
  }
  return path;
}

}  // namespace verbena::detail
