#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "dropin/adapter.hpp"

// The limits on how many objects an adapter has at once. They hold for each process by itself.
namespace verbena::dropin {

/// By the names of their limits in `ibv_device_attr`.
enum class Counted : std::uint8_t {
  qp,
  cq,
  mr,
  pd,
  mw,
  ah,
  srq,
  res_rd_atom,
  mcast_grp,
  total_mcast_qp_attach
};

/// A part of one limit, which is given back at the end. It may be empty.
class Share {
 public:
  Share() noexcept = default;
  /// Declines with ENOMEM if there is not that much left, counting what `replaced` is about to give back.
  Share(const Adapter& adapter, Counted what, std::uint64_t amount, const Share& replaced);
  Share(const Adapter& adapter, Counted what, std::uint64_t amount = 1)
      : Share(adapter, what, amount, Share()) {}

 private:
  struct GiveBack {
    std::uint64_t amount;
    void operator()(std::atomic<std::uint64_t>* used) const noexcept { *used -= amount; }
  };

  std::unique_ptr<std::atomic<std::uint64_t>, GiveBack> used_{nullptr, GiveBack{0}};
};

/// A queue pair's place in a multicast group, within the three limits on those. It needs the device's lock.
class GroupMembership {
 public:
  GroupMembership(const Adapter& adapter, const software::Gid& group, std::uint32_t queue_pair);

 private:
  std::shared_ptr<Share> group_;
  Share attachment_;
  software::DatagramRouter::Membership membership_;
};

}  // namespace verbena::dropin
