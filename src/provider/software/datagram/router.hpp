#pragma once

#include <map>
#include <vector>

#include "provider/software/session/directory.hpp"

namespace verbena::software {

/// Where the datagrams of an address handle go.
struct DatagramPath {
  std::optional<Host> host{};  ///< Empty for a group, or an address that names no host of ours.
  Envelope envelope{};         ///< But for the numbers of the queue pairs.

  auto operator<=>(const DatagramPath&) const = default;
};

/// A path's number in the upper half, and a queue pair's in the lower. A request has it as its remote
/// address.
enum class DatagramAddress : std::uint64_t {};

inline constexpr std::uint32_t multicast_queue_pair = 0xffffff;

constexpr DatagramAddress datagram_address(std::uint32_t path, std::uint32_t queue_pair) noexcept {
  return DatagramAddress{(std::uint64_t{path} << 32U) | (queue_pair & multicast_queue_pair)};
}

/// Finds who is to get a datagram. It needs the device's lock.
///
/// A member of a multicast group claims a name, and so does each sender. A sender lists the members once, and
/// again when one that has come or gone has notified it.
class DatagramRouter {
 public:
  struct Receiver {
    Envelope envelope;
    Session::Use session;
  };
  /// A queue pair's place in a group.
  class Membership {
   public:
    Membership(const Gid& group, std::uint32_t queue_pair);
    Membership(const Membership&) = delete;
    Membership& operator=(const Membership&) = delete;
    ~Membership();

   private:
    Gid group_;
    base::Descriptor claim_;
  };

  explicit DatagramRouter(Directory& directory) noexcept : directory_(directory) {}

  [[nodiscard]] DeviceCore& device() const noexcept { return directory_.switchboard().device(); }

  /// Equal paths have one number, for as long as the device lasts.
  std::uint32_t number_of(const DatagramPath& path);
  /// For a group, this opens `notices` unless it is open. That becomes readable when the answer is out of
  /// date.
  std::vector<Receiver> find(std::uint32_t source, DatagramAddress address, base::Descriptor& notices);

 private:
  void add_receiver(std::vector<Receiver>& receivers, const Envelope& envelope, const Host& host);

  Directory& directory_;
  std::map<DatagramPath, std::uint32_t> numbers_;
  std::vector<DatagramPath> paths_;
  std::string latest_obstacle_;
};

}  // namespace verbena::software
