#include "endpoints/worker_queues.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace verbena::detail {

WorkerQueues::Reservation WorkerQueues::reserve(const Device& device, std::uint32_t size,
                                                std::uint32_t shared_receives) {
  const auto needed_in = [&](const Account& account) {
    return size + (account.covers_shared_receives ? 0 : shared_receives);
  };
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(accounts_, [&](const Account& account) {
    return !account.retired && account.queue.device() == device && account.unreserved >= needed_in(account);
  });
  Account& account = found != accounts_.end() ? *found : add_queue(device, size + shared_receives);
  account.unreserved -= needed_in(account);
  account.covers_shared_receives |= shared_receives != 0;
  ++load_;
  return {.account = &account, .size = size};
}

// Doubling keeps the number of queues, and so the cost of a round of polls, logarithmic in the endpoints.
WorkerQueues::Account& WorkerQueues::add_queue(const Device& device, std::uint32_t least) {
  std::uint64_t wanted = first_capacity_;
  CompletionChannel channel;
  for (const Account& account : accounts_) {
    if (account.queue.device() == device) {
      wanted = std::uint64_t{2} * account.queue.capacity();
      channel = account.queue.channel();
    }
  }
  if (!channel) {
    channel = channels_ ? channels_(device) : CompletionChannel(device);
  }
  wanted = std::min<std::uint64_t>(wanted, device.limits().max_completions);
  const CompletionQueue queue(
      device, {.capacity = std::max(static_cast<std::uint32_t>(wanted), least), .channel = channel});
  return accounts_.emplace_back(Account{.queue = queue, .unreserved = queue.capacity()});
}

void WorkerQueues::enlarge(Reservation& reservation, std::uint32_t size) {
  const std::scoped_lock lock(mutex_);
  const std::uint32_t more = size - std::min(size, reservation.size);
  if (more > reservation.account->unreserved) {
    throw Error(
        Errc::limit_reached, "create an endpoint's queues",
        fmt::format("the device rounded {} slots up to {}, for which the completion queue has no room",
                    reservation.size, size),
        "ask for the sizes that the device grants");
  }
  reservation.account->unreserved -= more;
  reservation.size += more;
}

bool WorkerQueues::claim_number(Reservation& reservation, std::uint32_t number) {
  const std::scoped_lock lock(mutex_);
  reservation.account->numbers.insert(number);
  reservation.number = number;
  return reservation.account->numbers.count(number) == 1;
}

void WorkerQueues::release(Reservation& reservation) noexcept {
  const std::scoped_lock lock(mutex_);
  if (Account* const account = reservation.account) {
    account->unreserved += reservation.size;
    if (reservation.number) {
      account->numbers.erase(account->numbers.find(*reservation.number));
    }
    --load_;
  }
  reservation = {};
}

void WorkerQueues::retire(Account& account) noexcept {
  const std::scoped_lock lock(mutex_);
  account.retired = true;
}

std::size_t WorkerQueues::load() const noexcept {
  const std::scoped_lock lock(mutex_);
  return load_;
}

}  // namespace verbena::detail
