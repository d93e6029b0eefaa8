#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "provider/software/memory/key_table.hpp"

// A peer on this host may read and write registered memory by itself, with process_vm_readv() and
// process_vm_writev(), so that the owner need not run. It finds the keys in the owner's KeyTable in the same
// way. Only a process that could attach a debugger can do so, so this gives nobody a new right.
//
// The difficulty is a peer that is stopped between its look at a key and its call. So the call's list of
// remote ranges lies in shared memory, and starts with the *gate*: one byte of the owner's, at a random
// address. The kernel reads that list as the call begins, and gives up at the first range that is not mapped.
// The owner can therefore cancel a call that has not begun by clearing one word. And a process that has taken
// the owner's number, or the program that the owner has become by exec, has no such byte.
//
//   The peer                                 The owner
//   fills the list in                        withdraws the key
//   makes its count odd                      advances the epoch
//   gives up if the epoch has advanced       if the count is odd, clears the gate's address,
//   makes the call                           and waits until the count moves on, or that
//   makes its count even                     thread is seen to be outside the kernel's copy
//
// The second and third steps of each are sequentially consistent, so one side sees the other's.
namespace verbena::software {

/// What the owner tells one peer. The addresses are the owner's, and are stored before its end runs.
struct ExposureWords {
  std::atomic<std::uint64_t> epoch;
  std::atomic<std::uint64_t> gates;  // 0 if the peer is not to try. The first word there is `token`.
  std::atomic<std::uint64_t> token;
  std::atomic<std::uint64_t> keys;    // Of KeyTable::directory().
  std::atomic<std::uint64_t> rights;  // Of the Access that the queue pair allows.
  std::atomic<std::uint32_t> gate;    // From `gates`.
};

/// The peer's latest call.
struct CallWords {
  std::atomic<std::uint64_t> count;  // Odd during the call.
  std::atomic<pid_t> thread;
  std::array<iovec, 3> remote;  // The gate comes first.
};

/// Opens a domain's memory to one peer, for as long as it lives. That fails silently, since the peer then
/// asks the owner to do its copies.
class Exposure {
 public:
  static constexpr std::uint32_t end_of_gates = 1U << 18U;

  /// It opens nothing if `peer` is 0.
  Exposure(ExposureWords& words, CallWords& call, pid_t peer, const KeyTable& keys,
           const Access& rights) noexcept;
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure();

  /// For after anything that peers have looked up is withdrawn. Once it returns, none of them uses that. It
  /// waits for one copy, of a thread that is running or waits for a page. It uses no heap, since an allocator
  /// may be the caller.
  static void revoke_all() noexcept;
  /// The same, for what this peer alone has looked up.
  void revoke() noexcept;

 private:
  struct Table;

  void cancel_call() noexcept;

  ExposureWords& words_;
  CallWords& call_;
  const pid_t peer_;
  std::uint32_t gate_ = 0;
};

}  // namespace verbena::software
