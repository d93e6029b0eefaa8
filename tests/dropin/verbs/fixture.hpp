#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstring>
#include <list>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "support/support.hpp"

// These tests use libibverbs and librdmacm alone, so that the kernel's Soft-RoCE can judge them.
// VERBENA_TEST_DEVICE names the device, and VERBENA_TEST_ADDRESS one of its addresses.

namespace verbena::test::ibv {

inline constexpr unsigned all_rights =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::uint32_t datagram_key = 0x11111111;
inline constexpr std::uint32_t header_room = 40;

inline std::string device_name() { return environment_variable("VERBENA_TEST_DEVICE").value_or("verbena0"); }
inline bool is_drop_in() { return device_name() == "verbena0"; }

template <typename Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

template <typename Object>
Owned<Object> owned(Object* object, int (*destroy)(Object*)) {
  if (object == nullptr) {
    throw std::system_error(errno, std::generic_category(), "a verb failed");
  }
  return {object, destroy};
}

inline void check(int failure) {
  if (failure != 0) {
    throw std::system_error(failure > 0 ? failure : errno, std::generic_category(), "a verb failed");
  }
}

Owned<ibv_context> open_device(const std::string& name = device_name());
ibv_ah_attr own_address(ibv_context* context);

struct Memory {
  [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes.data()); }
  [[nodiscard]] ibv_sge element() const {
    return {address(), static_cast<std::uint32_t>(bytes.size()), region->lkey};
  }

  std::vector<std::byte> bytes;
  Owned<ibv_mr> region{nullptr, nullptr};
};

struct EndOptions {
  ibv_qp_type type = IBV_QPT_RC;
  unsigned rights = all_rights;
  std::uint8_t rnr_retry = 7;
  std::uint32_t slots = 16;
  int completions = 64;
  bool shares_receives = false;
  std::uint32_t first_psn = 0;   ///< In both directions.
  const char* device = nullptr;  ///< Unless it is the usual one.
  std::uint16_t peer_lid = 0;    ///< Unless the peer is on this host.
  ibv_cq* reports_to = nullptr;  ///< Unless that is its own queue.
};

/// A queue pair with all that it needs, in INIT. Its sends and receives report to one queue.
class End {
 public:
  explicit End(const EndOptions& options = {});

  void to_init() const;
  void to_rtr(std::uint32_t peer) const;
  void to_rts() const;
  void connect(std::uint32_t peer) const {
    to_rtr(peer);
    to_rts();
  }
  void move_to(ibv_qp_state state) const;
  [[nodiscard]] ibv_qp_state state() const;
  [[nodiscard]] std::uint32_t number() const { return queue_pair->qp_num; }

  /// It holds the pattern `seed`, or zeros for 0.
  Memory& memory(std::size_t size, std::uint64_t seed = 0, unsigned rights = all_rights);
  /// Signaled. `remote` is for one-sided requests.
  [[nodiscard]] int try_post(ibv_send_wr request, std::vector<ibv_sge> elements) const;
  void post(ibv_wr_opcode opcode, const Memory& local, std::uint64_t id = 0, std::uint64_t address = 0,
            std::uint32_t key = 0) const;
  void post(ibv_wr_opcode opcode, const Memory& local, const Memory& remote) const {
    post(opcode, local, 0, remote.address(), remote.region->rkey);
  }
  void send_datagram(const Memory& local, std::uint32_t peer, std::uint32_t key = datagram_key,
                     ibv_ah* path = nullptr) const;
  void receive(const Memory& local, std::uint64_t id = 0) const;
  /// These two throw if the time runs out.
  [[nodiscard]] ibv_wc next() const;
  [[nodiscard]] ibv_event_type next_event() const;
  [[nodiscard]] bool stays_empty() const;

  EndOptions settings;
  Owned<ibv_context> context = open_device(settings.device != nullptr ? settings.device : device_name());
  Owned<ibv_pd> domain = owned(ibv_alloc_pd(context.get()), ibv_dealloc_pd);
  Owned<ibv_comp_channel> channel = owned(ibv_create_comp_channel(context.get()), ibv_destroy_comp_channel);
  Owned<ibv_cq> queue =
      owned(ibv_create_cq(context.get(), settings.completions, this, channel.get(), 0), ibv_destroy_cq);
  Owned<ibv_srq> shared{nullptr, nullptr};
  Owned<ibv_ah> own_path{nullptr, nullptr};
  std::list<Memory> memories;
  Owned<ibv_qp> queue_pair{nullptr, nullptr};
};

struct Ends {
  explicit Ends(const EndOptions& first = {}, const EndOptions& second = {}) : a(first), b(second) {
    a.connect(b.number());
    b.connect(a.number());
  }

  End a;
  End b;
};

ibv_wc next_completion(ibv_cq* queue);

/// What `action` makes the process write to its standard error.
inline std::string errors_of(const std::function<void()>& action) {
  ::testing::internal::CaptureStderr();
  action();
  return ::testing::internal::GetCapturedStderr();
}

inline ::testing::AssertionResult says(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos ? ::testing::AssertionSuccess()
                                              : ::testing::AssertionFailure() << "it said: " << text;
}

}  // namespace verbena::test::ibv

#define REQUIRE_DROP_IN(reason)              \
  if (!::verbena::test::ibv::is_drop_in()) { \
    GTEST_SKIP() << (reason);                \
  }
