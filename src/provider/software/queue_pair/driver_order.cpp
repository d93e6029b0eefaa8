// A queue pair's part in the causal order of completions.

#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"

namespace verbena::software {

void Driver::take_receipts() noexcept {
  const base::Held lock(lock_);
  if (is_running() && engine_.owes_completion()) {
    guard([this] { on_traffic(link_->progress()); });
    settle_unless_polled();
  }
  update_owing();
}

void Driver::send_receipt() noexcept {
  const base::Held lock(lock_);
  if (is_running()) {
    guard([this] { link_->send_receipt(); });
    settle();
  }
  set_withholding(false);
}

bool Driver::set_membership(DriverSet& set, bool is_member) noexcept {
  if (!is_member) {
    set.remove(*this);
    return false;
  }
  return set.add(*this, std::static_pointer_cast<Driver>(weak_from_this().lock()));
}

// One that is listed again stays until it owes nothing, or a visit to both kinds could miss it.
void Driver::update_owing() noexcept {
  const bool owes = is_running() && engine_.owes_completion() && (is_owing_ || place_ != Place::listed);
  if (order_ != nullptr && owes != is_owing_) {
    is_owing_ = set_membership(order_->owing(), owes);
  }
}

void Driver::set_withholding(bool is_withholding) noexcept {
  if (order_ != nullptr && is_withholding != is_withholding_.load(std::memory_order_relaxed)) {
    is_withholding_ = false;  // It is true only while the set counts this one.
    is_withholding_ = set_membership(order_->withholding(), is_withholding);
  }
}

}  // namespace verbena::software
