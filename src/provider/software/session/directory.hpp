#pragma once

#include <deque>
#include <list>
#include <map>
#include <mutex>

#include "provider/software/session/switchboard.hpp"

namespace verbena::software {

/// Hands out a device's queue pair numbers, and finds the device that has any other. It needs the device's
/// lock.
///
/// The top 12 bits of a number name a block, which a device claims by listening under that name. On an open
/// network, block N also listens on TCP port 20480 + N.
class Directory {
 public:
  /// How the device of a queue pair is reached: by one of the first two, or not at all.
  struct Way {
    Session* session = nullptr;             ///< It is on this host, and this user's.
    std::optional<SocketAddress> remote{};  ///< Its block's TCP port.
    std::string obstacle{};
  };

  /// `on_call` takes those who dial a block's TCP port for a link. Without one, nobody looks for this device
  /// by number, and it does without a claim if it must.
  Directory(Switchboard& switchboard, const Network& network, Acceptor::Handler on_call)
      : switchboard_(switchboard), network_(network), on_call_(std::move(on_call)) {}

  [[nodiscard]] Switchboard& switchboard() const noexcept { return switchboard_; }
  [[nodiscard]] const Network& network() const noexcept { return network_; }

  static std::uint32_t block_of(std::uint32_t number) noexcept;
  /// The name at which the device with that queue pair listens.
  static std::string door_of(std::uint32_t number);
  std::uint32_t take_number();
  /// The one call that needs no lock.
  void release_number(std::uint32_t number) noexcept;

  [[nodiscard]] bool is_local(const Host& host);
  [[nodiscard]] std::string name_of(const QueuePairAddress& address);
  Way find(const QueuePairAddress& address);
  /// The session for datagrams on a Way that is `remote`.
  Session& call(const SocketAddress& remote);
  /// The queue pair with that number has spoken through `session`, so no other need be dialled.
  void note(std::uint32_t number, Session& session);
  /// Why find() has found nobody on this host. It is slow.
  [[nodiscard]] static std::string explain_absence(std::uint32_t number);

 private:
  void claim_block();
  bool try_to_claim(std::uint32_t block);

  Switchboard& switchboard_;
  const Network network_;
  const Acceptor::Handler on_call_;
  std::vector<std::uint32_t> blocks_;
  std::list<Switchboard::Door> doors_;
  std::map<Host, bool> is_local_;

  std::mutex numbers_mutex_;                // Nothing else is locked under it.
  std::deque<std::uint32_t> free_numbers_;  // Oldest first, so that one is used again as late as can be.
};

}  // namespace verbena::software
