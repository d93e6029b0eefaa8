#include "provider/software/session/directory.hpp"

#include <algorithm>

#include "base/logging.hpp"
#include "base/random.hpp"

namespace verbena::software {
namespace {

constexpr std::uint32_t block_size = 4096;
/// Block 0 has InfiniBand's special numbers, and the last has that of multicast.
constexpr std::uint32_t last_block = 4094;

std::uint16_t port_of_block(std::uint32_t block) noexcept {
  constexpr std::uint32_t first = 20480;
  return static_cast<std::uint16_t>(first + block);
}

std::string name_of_block(std::uint32_t block) { return fmt::format("qp/*:{}", port_of_block(block)); }

}  // namespace

bool Directory::try_to_claim(std::uint32_t block) {
  const std::string name = name_of_block(block);
  base::Descriptor local = names::listen_as(name);
  base::Descriptor remote =
      local && network_.is_open() ? listen_on_network(network_, port_of_block(block)) : base::Descriptor();
  if (!local || (network_.is_open() && !remote)) {
    return false;
  }
  std::list<Switchboard::Door> doors;
  doors.emplace_back(switchboard_,
                     Switchboard::Door::Setup{.socket = std::move(local), .name = name, .service = 0},
                     ConnectionOptions());
  if (remote) {
    doors.emplace_back(switchboard_,
                       Switchboard::Door::Setup{.socket = std::move(remote),
                                                .is_local = false,
                                                .name = fmt::format("TCP port {}", port_of_block(block)),
                                                .service = port_of_block(block),
                                                .on_iwarp_caller = on_call_},
                       ConnectionOptions());
  }
  doors_.splice(doors_.end(), doors);
  return true;
}

void Directory::claim_block() {
  const auto first = base::random_nonzero<std::uint32_t>() % last_block;
  for (std::uint32_t tried = 0; tried < last_block; ++tried) {
    const std::uint32_t block = 1 + ((first + tried) % last_block);
    try {
      if (std::ranges::count(blocks_, block) != 0 || !try_to_claim(block)) {
        continue;
      }
    } catch (const Error& error) {
      if (on_call_) {
        throw;
      }
      base::log(LogLevel::debug, "numbering queue pairs with no claim: {}", error.what());
    }
    blocks_.push_back(block);
    const std::scoped_lock lock(numbers_mutex_);
    for (std::uint32_t index = block_size; index > 0; --index) {
      free_numbers_.push_front((block * block_size) + index - 1);
    }
    return;
  }
  throw Error(Errc::limit_reached, "number a queue pair",
              "the processes of this host have all 4,094 blocks of numbers");
}

std::uint32_t Directory::block_of(std::uint32_t number) noexcept { return number / block_size; }

std::string Directory::door_of(std::uint32_t number) { return name_of_block(block_of(number)); }

std::uint32_t Directory::take_number() {
  std::unique_lock lock(numbers_mutex_);
  if (free_numbers_.size() < block_size / 4) {
    lock.unlock();
    claim_block();
    lock.lock();
  }
  const std::uint32_t number = free_numbers_.front();
  free_numbers_.pop_front();
  return number;
}

void Directory::release_number(std::uint32_t number) noexcept {
  const std::scoped_lock lock(numbers_mutex_);
  try {
    free_numbers_.push_back(number);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the number is not used again.
  }
}

bool Directory::is_local(const Host& host) {
  constexpr std::size_t most_remembered = 4096;
  if (host == network_.host) {
    return true;
  }
  if (network_.keeps_apart(host)) {
    return false;
  }
  if (is_local_.size() == most_remembered) {
    is_local_.clear();
  }
  const auto [entry, is_new] = is_local_.try_emplace(host);
  return entry->second = is_new ? is_own_address(host.with_port(0)) : entry->second;
}

std::string Directory::name_of(const QueuePairAddress& address) {
  return fmt::format("queue pair {:#x}{}", address.number,
                     is_local(address.host) ? "" : " on " + address.host.to_string());
}

Directory::Way Directory::find(const QueuePairAddress& address) {
  const std::uint32_t block = block_of(address.number);
  const SocketAddress remote = address.host.with_port(port_of_block(block));
  if (!is_local(address.host)) {
    return network_.is_open() ? Way{.remote = remote}
                              : Way{.obstacle = needs_network(address.host.to_string())};
  }
  if (std::ranges::count(blocks_, block) != 0) {
    return {.session = &switchboard_.call_self()};
  }
  const auto [session, answer] = switchboard_.call(name_of_block(block));
  if (answer == names::Answer::other_user) {
    return network_.is_open() ? Way{.remote = remote}
                              : Way{.obstacle = std::string(needs_network_for_other_user)};
  }
  return {.session = session,
          .obstacle = answer == names::Answer::backlog_full ? "its process takes no calls" : ""};
}

Session& Directory::call(const SocketAddress& remote) { return switchboard_.call(remote, remote.port()); }

void Directory::note(std::uint32_t number, Session& session) {
  if (session.is_local()) {
    switchboard_.remember_local(name_of_block(block_of(number)), session);
  }
}

std::string Directory::explain_absence(std::uint32_t number) {
  return std::string(names::is_of_another_release(port_of_block(block_of(number)))
                         ? names::release_mismatch
                         : "no process has that number");
}

}  // namespace verbena::software
