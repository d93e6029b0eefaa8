#include "provider/software/queue_pair/causal_order.hpp"

#include <algorithm>
#include <optional>

#include "base/fork.hpp"
#include "provider/software/queue_pair/driver.hpp"

namespace verbena::software {

CausalOrder::CausalOrder(CompletionQueue& queue, PollSet& poll_set)
    : queue_(queue), poll_set_(poll_set), process_(base::per_process<Process>()) {}

void CausalOrder::add(const PollSet::Entry& entry) {
  const base::Held lock(members_lock_);
  entries_.emplace(entry.driver->queue_pair_number(), entry.number);
  senders_ += entry.driver->sends_through(entry) ? 1U : 0U;
  receivers_ += entry.driver->receives_through(entry) ? 1U : 0U;
  update_mix();
}

void CausalOrder::remove(const PollSet::Entry& entry) noexcept {
  const base::Held lock(members_lock_);
  if (entries_.erase(entry.driver->queue_pair_number()) != 0) {
    senders_ -= entry.driver->sends_through(entry) ? 1U : 0U;
    receivers_ -= entry.driver->receives_through(entry) ? 1U : 0U;
    update_mix();
  }
}

void CausalOrder::update_mix() noexcept {
  is_mixed_.store(entries_.size() > 1 && senders_ != 0 && receivers_ != 0, std::memory_order_relaxed);
}

void CausalOrder::await_receipts_for(std::span<const WorkCompletion> completions) noexcept {
  std::optional<std::uint32_t> latest;
  for (const WorkCompletion& completion : completions) {
    const std::uint32_t queue_pair = completion.queue_pair_number();
    if (!completion.is_receive() || std::exchange(latest, queue_pair) == queue_pair) {
      continue;
    }
    const std::uint32_t number = members_lock_.hold_for([&] {
      const auto found = entries_.find(queue_pair);
      return found != entries_.end() ? found->second : UINT32_MAX;
    });
    poll_set_.visit(number, [](const PollSet::Entry& entry) { entry.driver->await_end_of_turn(); });
  }
}

void CausalOrder::catch_up_for(const Driver& poster) noexcept {
  const base::CancellationGuard no_cancel;
  if (process_.withholding.size() != 0) {
    process_.withholding.for_each([&](Driver& driver) {
      if (&driver != &poster) {
        driver.send_receipt();
      }
    });
  }
  // The messages that have come by now are no replies to this post, which is not to overtake them.
  if (is_mixed()) {
    place_entries();
  }
}

void CausalOrder::take_unlisted_receipts() noexcept {
  if (owing_.size() != 0) {
    const base::CancellationGuard no_cancel;
    owing_.for_each([](Driver& driver) { driver.take_receipts(); });
  }
}

void CausalOrder::end_epoch_for(std::span<const WorkCompletion> completions) noexcept {
  std::uint64_t epoch = process_.epoch.load();
  if (epoch % 2 != 0 && std::ranges::any_of(completions, &WorkCompletion::is_receive)) {
    process_.epoch.compare_exchange_strong(epoch, epoch + 1);
  }
}

void CausalOrder::take_receipts_after_reply() noexcept {
  if (const std::uint64_t epoch = process_.epoch.load(); epoch % 2 == 0 || epoch != latest_epoch_) {
    const std::uint64_t present = process_.epoch.fetch_or(1) | 1U;
    take_unlisted_receipts();
    latest_epoch_ = present;
  }
}

void CausalOrder::place_entries() noexcept {
  if (queue_.is_drained()) {
    return;
  }
  const std::scoped_lock lock(placing_);
  if (queue_.mark_entries()) {
    // In this order, since a queue pair that leaves the list joins the others as it does so.
    poll_set_.for_each([](const PollSet::Entry& entry) {
      if (entry.driver->sends_through(entry)) {
        entry.driver->take_receipts();
      }
      return true;
    });
    take_unlisted_receipts();
  }
  queue_.place_entries();
}

std::uint32_t CausalOrder::pop(std::span<WorkCompletion> completions) noexcept {
  const std::uint32_t count = queue_.pop_placed(completions);
  if (count == completions.size()) {
    return count;
  }
  place_entries();
  return count + queue_.pop_placed(completions.subspan(count));
}

}  // namespace verbena::software
