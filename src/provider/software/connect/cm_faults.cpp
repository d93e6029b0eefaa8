// What injected faults do to the connection manager.
//
// The kernel's manager sends each message again until it is answered. So here a partition only delays them,
// and an id's deadline ends the wait as usual.

#include <sys/epoll.h>

#include <algorithm>

#include "provider/software/connect/cm_id.hpp"

namespace verbena::software {

void Manager::for_each_id(const std::function<void(CmId& id)>& visit) {
  for (CmId* const id : std::vector(ids_.begin(), ids_.end())) {
    if (ids_.contains(id)) {
      id->run([&] { visit(*id); });
    }
  }
}

// As in the kernel, an id has a device once it has an address that is no wildcard.
bool CmId::is_bound_to(const DeviceCore& device) const noexcept {
  return device_ == &device && (state_ > State::listening || !path_.local.is_wildcard());
}

bool Manager::has_ids_of(const DeviceCore& device) const {
  return std::ranges::any_of(ids_, [&](const CmId* id) { return id->is_bound_to(device); });
}

void Manager::undergo(const DeviceCore& device, DeviceEvent event) {
  for_each_id([&](CmId& id) {
    if (id.is_bound_to(device)) {
      id.undergo(event);
    }
  });
}

void Manager::follow_partitions() {
  std::erase_if(delayed_, [](const Delayed& delayed) {
    const bool passes = !delayed.device->is_cut_off_from(delayed.peer);
    if (passes) {
      delayed.session->send(delayed.message);
    }
    return passes;
  });
  for_each_id(&CmId::follow_partition);
  for_each_id(&CmId::admit_mended_requests);
}

void Manager::break_connections(const std::function<bool(const CmId& id)>& is_chosen) {
  for_each_id([&](CmId& id) {
    if (id.state_ == CmId::State::reply_sent) {
      id.catch_up();  // The client's first data may have overtaken its ready-to-use.
    }
    if (id.state_ == CmId::State::established && is_chosen(id)) {
      id.break_connection();
    }
  });
}

void CmId::run_when_reachable(std::function<void()> step) noexcept {
  run([&] {
    manager_.port().name_peer(own_.queue_pair, other_end());
    follow_partition();
    is_cut_off_ ? void(put_off_ = std::move(step)) : step();
  });
}

void CmId::follow_partition() {
  const bool has_peer = state_ >= State::reaching && state_ < State::time_wait;
  const bool is_cut_off = has_peer && device_->is_cut_off_from(other_end());
  if (std::exchange(is_cut_off_, is_cut_off) == is_cut_off) {
    return;
  }
  if (is_cut_off) {
    if (is_dialing_) {
      hang_up(state_);
      put_off_ = [this] { dial(setup_.options.transports); };
    }
    watch_.forget_socket();
    return;
  }
  if (handshake_ && state_ != State::reply_received) {
    watch_.watch_socket(handshake_->socket(), EPOLLIN);
  }
  for (message::Management& message : std::exchange(unheard_, {})) {
    take(std::move(message));
  }
  if (const std::function<void()> step = std::exchange(put_off_, nullptr)) {
    step();
  }
  watch_.set_timer(DeviceTimer::ready, Deadline());  // The session may have ended meanwhile.
}

void CmId::admit_mended_requests() {
  if (!listening_) {
    return;
  }
  for (std::unique_ptr<CmId>& request : listening_->cut_off) {
    if (!request->is_cut_off_) {
      request->catch_up();
      listening_->held.push_back(std::move(request));
    }
  }
  std::erase(listening_->cut_off, nullptr);
  release_held();
}

// A failure ends only what the device itself keeps up, which is a connection of iWARP's.
void CmId::undergo(DeviceEvent event) {
  const std::string& name = device_->description().name;
  const bool is_lost = event == DeviceEvent::failure || event == DeviceEvent::removal;
  std::optional<Error> error;
  if (is_lost || event == DeviceEvent::port_down) {
    error = Error(Errc::device_failure, "use device " + name,
                  !is_lost                        ? "its port is down"
                  : event == DeviceEvent::failure ? "it has failed"
                                                  : "it has been removed");
  }
  raise({.type = CmEvent::Type::of_device, .error = error, .device_event = event});
  if (!is_lost || (event == DeviceEvent::failure && !drives_queue_pair()) || state_ == State::ended) {
    return;
  }
  if (state_ <= State::listening) {
    std::erase_if(manager_.listeners_, [this](const auto& entry) { return entry.second == this; });
    hang_up(State::ended);
    listening_.reset();
  } else if (state_ < State::established) {
    take_leave(RejectReason::by_program);
    fail({.type = CmEvent::Type::failed, .error = error});
  } else {
    if (const std::shared_ptr<QueuePair> driven = drives_queue_pair() ? queue_pair() : nullptr) {
      driven->flush(error);
    }
    on_link_ended(error);
  }
}

// Each end hears a request to disconnect that the other's program has not made.
void CmId::break_connection() {
  if (drives_queue_pair()) {
    return disconnect();
  }
  send(Kind::disconnect_request);
  on_disconnect_request(std::nullopt);
}

}  // namespace verbena::software
