// What an engine takes from its peer: by the terms of their path, and by its keys.

#include "base/logging.hpp"
#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

void Engine::set_terms(const SendTerms& terms) noexcept {
  terms_ = terms;
  apply_terms();
}

void Engine::set_remote_access(Access access) noexcept {
  granted_access_ = access;
  apply_terms();
}

void Engine::set_peer_path(const PathTerms& path) noexcept {
  peer_path_ = path;
  if (path.mtu != 0 && agrees_on_psn()) {
    psn_due_.reset();
  }
  apply_terms();
}

PathTerms Engine::current_path() const noexcept {
  PathTerms path = terms_.path;
  path.first_expected_psn = (path.first_expected_psn + packets_.received()) & psn_mask;
  path.first_sent_psn = (path.first_sent_psn + packets_sent()) & psn_mask;
  return path;
}

// Ends that agree as a link begins stay in step on it. An unreliable connection takes up whatever PSN a
// message begins with.
bool Engine::agrees_on_psn() const noexcept {
  return !is_reliable() || terms_.path.mtu == 0 || peer_path_.mtu == 0 ||
         ((terms_.path.first_sent_psn + packets_before_link_) & psn_mask) == peer_path_.first_expected_psn;
}

// Two ends with different MTUs get along for as long as every message is one packet to both.
std::uint32_t Engine::longest_inbound() const noexcept {
  const std::uint32_t smaller = std::min(terms_.path.mtu, peer_path_.mtu);
  return smaller != 0 && terms_.path.mtu != peer_path_.mtu ? smaller : provider::max_message_size;
}

void Engine::apply_terms() noexcept {
  // An end that has no MTU counts for its peer, whose memory it may use directly.
  if (const std::uint32_t mtu = terms_.path.mtu != 0 ? terms_.path.mtu : peer_path_.mtu; mtu != 0) {
    packets_.set_mtu(mtu);
  }
  remote_access_ = terms_.responds ? granted_access_
                                   : without(granted_access_, Access::remote_read | Access::remote_atomic);
  const bool awaits_first_request = admitted_ == Posts::receives && !has_heard_peer_;
  unchecked_lengths_ = awaits_first_request || is_cut_off_ ? 0 : longest_inbound() + 1;
  const bool is_unseen = seams_ == nullptr;
  direct_slots_ = is_unseen && !is_cut_off_ && !is_stranded_ && admitted_ == Posts::all && agrees_on_psn()
                      ? limits_.sends
                      : 0;
  direct_send_completions_ = is_unseen ? send_completions_ : nullptr;
  direct_receive_completions_ = is_unseen && takes_any_length() ? receive_completions_ : nullptr;
  const Access direct =
      (is_unseen || seams_->allows_direct_access) && takes_any_length() ? remote_access_ : Access::none;
  if (std::exchange(direct_access_, direct) != direct && flush_guard_ != nullptr) {
    flush_guard_->on_access_changed();
  }
}

bool Engine::takes_slowly(Access needed, std::uint64_t length) noexcept {
  if (is_cut_off_ && !is_reliable()) {
    return false;
  }
  if (admitted_ == Posts::receives && !std::exchange(has_heard_peer_, true)) {
    apply_terms();
    if (service_.on_first_request) {
      service_.on_first_request();
    }
  }
  return has(remote_access_, needed) && length <= longest_inbound();
}

std::string Engine::explain_terms(Access needed, std::uint64_t length) const {
  if (is_cut_off_) {
    return "an injected fault has cut the peer off";
  }
  if (!has(granted_access_, needed)) {
    return fmt::format("the queue pair allows no {}: see its qp_access_flags{}", name_of(needed),
                       needed != Access::remote_write
                           ? ", or responder_resources if the connection manager connected it"
                           : "");
  }
  if (!has(remote_access_, needed)) {
    return fmt::format("a {} needs a max_dest_rd_atomic of at least 1, and this one's is 0", name_of(needed));
  }
  return fmt::format("the peer's path_mtu is {} and this one's is {}, so they cut its {} bytes differently",
                     peer_path_.mtu, terms_.path.mtu, length);
}

// An adapter tries again until its time is up, and gets through if the peer is reset meanwhile to expect it.
void Engine::wait_for_psn() noexcept {
  if (!psn_due_) {
    psn_due_ = terms_.link_timeout.deadline();
  }
  if (!has_come(*psn_due_)) {
    return;
  }
  std::string why;
  try {
    why = fmt::format("its rq_psn is {:#x}, and this one's sq_psn is {:#x}", peer_path_.first_expected_psn,
                      current_path().first_sent_psn);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the status has to do.
  }
  fail_request(sends_.sent, CompletionStatus::retry_exceeded, why);
}

const Registration* Engine::open_window(std::uint32_t key) const noexcept {
  open_window_ = windows_->open(key, number_);
  return open_window_ ? &*open_window_ : nullptr;
}

std::string Engine::explain_target(std::uint32_t key, std::uint64_t address, std::uint64_t length,
                                   Access needed) const {
  const Registration* const found = find_remote_key(key);
  if (found != nullptr) {
    return KeyTable::explain_refusal(found, key, address, length, needed);
  }
  std::string of_window = windows_->explain_refusal(key, number_);
  return of_window.empty() ? keys_->explain_refusal(key, address, length, needed) : std::move(of_window);
}

void Engine::drop_message(std::string_view why, bool uses_receive) noexcept {
  if (!is_dropping_) {
    base::log(LogLevel::warning, "queue pair {:#x} dropped a message from {}: {}", number_, peer_, why);
  }
  is_dropping_ = uses_receive;
}

bool Engine::prepare_to_report(const Arrival& arrival) noexcept {
  if (std::exchange(is_dropping_, false)) {
    return false;
  }
  try {
    if (const std::string obstacle = windows_->invalidate(arrival.immediate, number_); !obstacle.empty()) {
      fail_receive(CompletionStatus::local_access_error, "it is to invalidate a key, but " + obstacle);
    }
  } catch (const std::bad_alloc&) {
    fail_receive(CompletionStatus::local_access_error);
  }
  return is_ready();
}

}  // namespace verbena::software
