#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <thread>

namespace mistakes {

inline constexpr unsigned all_rights =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
inline constexpr std::uint32_t page = 4096;
inline constexpr std::uint32_t depth = 4;

template <typename Value>
Value need(Value value) {
  if (!value) {
    std::perror("a step failed");
    std::abort();
  }
  return value;
}

inline char* map_pages(std::size_t size, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
  return static_cast<char*>(::mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0));
}

inline ibv_sge part(const ibv_mr* region, std::uint32_t offset, std::uint32_t length) {
  return {reinterpret_cast<std::uintptr_t>(region->addr) + offset, length, region->lkey};
}

/// How a case's queue pairs differ from the usual.
struct Shape {
  bool shares_receives = false;
  std::uint8_t max_dest_rd_atomic = depth;
  std::uint8_t rnr_retry = 7;
};

/// One of the two processes of a case, with a queue pair that is connected to the other's.
struct End {
  struct Card {
    ibv_gid gid;
    std::uint32_t number;
    ibv_sge memory;
  };

  End(bool acts, bool errs, const Shape& shape) : is_actor(acts), is_wrong(errs) {
    for (const char* name : {"to-actor", "to-peer"}) {
      ::mkfifo(name, 0600);
    }
    const int to_actor = ::open("to-actor", acts ? O_RDONLY : O_WRONLY);
    const int to_peer = ::open("to-peer", acts ? O_WRONLY : O_RDONLY);
    input = acts ? to_actor : to_peer;
    output = acts ? to_peer : to_actor;

    ibv_srq_init_attr shared_attributes{nullptr, {depth, 1, 0}};
    shared = shape.shares_receives ? need(ibv_create_srq(domain, &shared_attributes)) : nullptr;
    ibv_qp_init_attr attributes{nullptr, queue, queue, shared, {depth, depth, 1, 1, 16}, IBV_QPT_RC, 0};
    queue_pair = need(ibv_create_qp(domain, &attributes));
    Card own{{}, queue_pair->qp_num, part(region, 0, page)};
    need(ibv_query_gid(context, 1, 0, &own.gid) == 0);
    const Card other = swap(own);
    remote = other.memory;

    ibv_qp_attr to{};
    to.port_num = to.ah_attr.port_num = to.ah_attr.is_global = to.ah_attr.grh.hop_limit = 1;
    to.ah_attr.grh.dgid = other.gid;
    to.dest_qp_num = other.number;
    to.qp_access_flags = all_rights;
    to.path_mtu = IBV_MTU_1024;
    to.max_rd_atomic = depth;
    to.max_dest_rd_atomic = shape.max_dest_rd_atomic;
    to.min_rnr_timer = 12;
    to.rnr_retry = shape.rnr_retry;
    to.retry_cnt = 7;
    to.timeout = 14;
    const auto move = [&](ibv_qp_state state, int mask) {
      to.qp_state = state;
      need(ibv_modify_qp(queue_pair, &to, IBV_QP_STATE | mask) == 0);
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move(IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    meet();
    // The link is there from now on.
    if (is_actor) {
      post(IBV_WR_RDMA_READ, own_part(0, 8));
      wait();
    }
    meet();
  }
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() {
    meet();
    need((queue_pair == nullptr || ibv_destroy_qp(queue_pair) == 0) &&
         (shared == nullptr || ibv_destroy_srq(shared) == 0) && ibv_dereg_mr(region) == 0 &&
         ibv_destroy_cq(queue) == 0 && ibv_destroy_comp_channel(channel) == 0 &&
         ibv_dealloc_pd(domain) == 0 && ibv_close_device(context) == 0);
    ibv_free_device_list(devices);
  }

  template <typename Value>
  Value swap(Value own) const {  // NOLINT(modernize-use-nodiscard)
    need(::write(output, &own, sizeof own) == sizeof own && ::read(input, &own, sizeof own) == sizeof own);
    return own;
  }
  void meet() const { swap('.'); }

  [[nodiscard]] ibv_sge own_part(std::uint32_t offset, std::uint32_t length) const {
    return part(region, offset, length);
  }
  [[nodiscard]] ibv_mr* add_region(void* start, std::size_t size) const {
    return need(ibv_reg_mr(domain, start, size, all_rights));
  }

  [[nodiscard]] int try_post(ibv_wr_opcode opcode, ibv_sge element, unsigned flags) const {
    ibv_send_wr request{};
    request.wr_id = 7;
    request.sg_list = &element;
    request.num_sge = 1;
    request.opcode = opcode;
    request.send_flags = flags;
    request.wr.rdma = {remote.addr, remote.lkey};
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(queue_pair, &request, &refused);
  }
  void post(ibv_wr_opcode opcode, ibv_sge element, unsigned flags = IBV_SEND_SIGNALED) const {
    need(try_post(opcode, element, flags) == 0);
  }
  void receive(ibv_sge element) const {
    ibv_recv_wr request{8, nullptr, &element, 1};
    ibv_recv_wr* refused = nullptr;
    need((shared != nullptr ? ibv_post_srq_recv(shared, &request, &refused)
                            : ibv_post_recv(queue_pair, &request, &refused)) == 0);
  }
  /// For a completion of any status, or for the queue's overrun.
  void wait() const {
    for (ibv_wc completion{}; ibv_poll_cq(queue, 1, &completion) == 0;) {
      std::this_thread::yield();
    }
  }
  /// The twins differ in whether they wait before `step` or after it.
  template <typename Step>
  void wait_around(Step step) const {
    if (!is_wrong) {
      wait();
    }
    step();
    if (is_wrong) {
      wait();
    }
  }
  /// Returns once the peer has done send_messages().
  void let_peer_send() const {
    meet();
    meet();
  }

  const bool is_actor;
  const bool is_wrong;
  int input = -1;
  int output = -1;
  char* memory = map_pages(page);
  ibv_device** devices = need(ibv_get_device_list(nullptr));
  ibv_context* context = need(ibv_open_device(devices[0]));
  ibv_pd* domain = need(ibv_alloc_pd(context));
  ibv_comp_channel* channel = need(ibv_create_comp_channel(context));
  ibv_cq* queue = need(ibv_create_cq(context, 2 * depth, nullptr, channel, 0));
  ibv_mr* region = add_region(memory, page);
  ibv_srq* shared = nullptr;
  ibv_qp* queue_pair = nullptr;
  ibv_sge remote{};
};

/// A peer's part: it sends once the actor is ready, and meets it again when the messages are there.
template <int count>
void send_messages(End& end) {
  end.meet();
  for (int sent = 0; sent != count; ++sent) {
    end.post(IBV_WR_SEND, end.own_part(0, 64));
    end.wait();
  }
  end.meet();
}

/// A peer's part.
inline void write_where_told(End& end) {
  end.remote = end.swap(ibv_sge{});
  end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
  end.wait();
  end.meet();
}

inline void stand_by(End& /*end*/) {}

struct Case {
  std::string_view name;
  void (*actor)(End&);
  void (*peer)(End&) = stand_by;
  Shape shape{};
};

/// Each file has one, which makes its cases known to main().
struct Cases {
  Cases(std::initializer_list<Case> cases);
};

}  // namespace mistakes
