// Small wrong programs for `verbena run --check`, each with a correct twin.
//
//   mistakes CASE wrong|right actor|peer
//
// The actor makes the mistake. The two processes meet through named pipes in their working directory.

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>
#include <thread>
#include <utility>

namespace {

constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
constexpr std::uint32_t page = 4096;
constexpr std::uint32_t depth = 4;

template <typename Value>
Value need(Value value) {
  if (!value) {
    std::perror("a step failed");
    std::abort();
  }
  return value;
}

char* map_pages(std::size_t size, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
  return static_cast<char*>(::mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0));
}

ibv_sge part(const ibv_mr* region, std::uint32_t offset, std::uint32_t length) {
  return {reinterpret_cast<std::uintptr_t>(region->addr) + offset, length, region->lkey};
}

struct End {
  struct Card {
    ibv_gid gid;
    std::uint32_t number;
    ibv_sge memory;
  };

  End(bool acts, bool errs) : is_actor(acts), is_wrong(errs) {
    for (const char* name : {"to-actor", "to-peer"}) {
      ::mkfifo(name, 0600);
    }
    const int to_actor = ::open("to-actor", acts ? O_RDONLY : O_WRONLY);
    const int to_peer = ::open("to-peer", acts ? O_WRONLY : O_RDONLY);
    input = acts ? to_actor : to_peer;
    output = acts ? to_peer : to_actor;

    ibv_qp_init_attr attributes{nullptr, queue, queue, nullptr, {depth, depth, 1, 1, 16}, IBV_QPT_RC, 0};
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
    to.max_rd_atomic = to.max_dest_rd_atomic = depth;
    to.min_rnr_timer = 12;
    to.rnr_retry = to.retry_cnt = 7;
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
    need((queue_pair == nullptr || ibv_destroy_qp(queue_pair) == 0) && ibv_dereg_mr(region) == 0 &&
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
    need(ibv_post_recv(queue_pair, &request, &refused) == 0);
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
  /// The peer's part: it sends once the actor is ready, and meets it again when the messages are there.
  void send_messages(int count, std::uint32_t length = 64) const {
    meet();
    for (; count != 0; --count) {
      post(IBV_WR_SEND, own_part(0, length));
      wait();
    }
    meet();
  }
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
  ibv_qp* queue_pair = nullptr;
  ibv_sge remote{};
};

void reused_source(End& end) {
  for (int round = 1; round <= 3; ++round) {
    end.post(IBV_WR_RDMA_WRITE, end.own_part(0, page));
    end.wait_around([&] { std::memset(end.memory, round, 64); });
  }
}

void reused_unsignaled_source(End& end) {
  end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64), 0);
  ibv_wc none{};
  need(ibv_poll_cq(end.queue, 1, &none) == 0);
  end.post(IBV_WR_RDMA_WRITE, end.own_part(64, 64));
  end.wait_around([&] { end.memory[0] = 1; });
}

// An answer shows that the buffer has been read, as a completion does.
void reused_source_before_answer(End& end) {
  end.receive(end.own_part(64, 64));
  end.meet();
  end.post(IBV_WR_SEND, end.own_part(0, 64), 0);
  end.wait_around([&] { end.memory[0] = 1; });
}

void answer(End& end) {
  end.receive(end.own_part(64, 64));
  end.meet();
  end.wait();
  end.post(IBV_WR_SEND, end.own_part(0, 64));
  end.wait();
}

void forward_read(End& end) {
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64), 0);
  end.post(IBV_WR_RDMA_WRITE, end.own_part(32, 64), IBV_SEND_SIGNALED | (end.is_wrong ? 0 : IBV_SEND_FENCE));
  end.wait();
}

void forward_read_inline(End& end) {
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64));
  end.wait_around([&] {
    end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 8), IBV_SEND_SIGNALED | IBV_SEND_INLINE | IBV_SEND_FENCE);
  });
  end.wait();
}

void shared_read_target(End& end) {
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64), 0);
  end.post(IBV_WR_RDMA_READ, end.own_part(end.is_wrong ? 63 : 64, 64));
  end.wait();
}

// It is the data that must not overlap.
void shared_receive_buffer(End& end) {
  end.receive(end.own_part(0, 128));
  end.receive(end.own_part(end.is_wrong ? 32 : 64, 128));
  end.let_peer_send();
  end.wait();
  end.wait();
}

void early_deregistration(End& end) {
  ibv_mr* const region = end.add_region(end.memory, page);
  end.post(IBV_WR_RDMA_WRITE, part(region, 0, 64));
  end.wait_around([&] { ibv_dereg_mr(region); });
}

// A receive may lose its region if no message comes for it.
void deregistered_receive(End& end) {
  ibv_mr* const region = end.add_region(end.memory, page);
  if (!end.is_wrong) {
    end.receive(end.own_part(0, 64));
  }
  end.receive(part(region, 64, 64));
  ibv_dereg_mr(region);
  end.let_peer_send();
  end.wait();
}

void early_free(End& end) {
  void* const block = std::calloc(1, 200);
  ibv_mr* const region = end.add_region(block, 200);
  end.post(IBV_WR_RDMA_WRITE, part(region, 0, 200));
  end.wait_around([&] { std::free(block); });
  ibv_dereg_mr(region);
}

void early_unmapping(End& end) {
  ibv_mr* const region = end.add_region(map_pages(page), page);
  end.post(IBV_WR_RDMA_READ, part(region, 0, 64));
  end.wait_around([&] { ::munmap(region->addr, page); });
  ibv_dereg_mr(region);
}

void stale_cache(End& end) {
  ibv_mr* const cached = end.add_region(map_pages(page), page);
  ibv_mr* const fresh = end.add_region(map_pages(page, cached->addr), page);
  end.post(IBV_WR_RDMA_WRITE, part(end.is_wrong ? cached : fresh, 0, 64));
  end.wait();
  ibv_dereg_mr(cached);
  ibv_dereg_mr(fresh);
}

void stale_remote_key(End& end) {
  ibv_mr* const cached = end.add_region(map_pages(page), page);
  ibv_mr* const fresh = end.add_region(map_pages(page, cached->addr), page);
  end.swap(part(end.is_wrong ? cached : fresh, 0, 64));
  end.meet();
  ibv_dereg_mr(cached);
  ibv_dereg_mr(fresh);
}

void short_region(End& end) {
  ibv_mr* const region = end.add_region(end.memory, end.is_wrong ? 63 : 64);
  end.swap(part(region, 0, 64));
  end.meet();
  ibv_dereg_mr(region);
}

void write_where_told(End& end) {
  end.remote = end.swap(ibv_sge{});
  end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
  end.wait();
  end.meet();
}

// A queue that is full for now is no mistake.
void never_signaled(End& end) {
  for (unsigned flags = end.is_wrong ? 0 : IBV_SEND_SIGNALED;
       end.try_post(IBV_WR_RDMA_WRITE, end.own_part(0, 64), flags) == 0;) {
    flags = 0;
  }
  if (!end.is_wrong) {
    end.wait();
  }
}

void overrun(End& end) {
  need(ibv_resize_cq(end.queue, end.is_wrong ? 1 : 2 * depth) == 0);
  end.receive(end.own_part(0, 64));
  end.receive(end.own_part(64, 64));
  end.let_peer_send();
}

void await_event(const End& end) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  need(ibv_get_cq_event(end.channel, &queue, &context) == 0);
}

void forgotten_event(End& end) {
  ibv_req_notify_cq(end.queue, 0);
  end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
  await_event(end);
  ibv_ack_cq_events(end.queue, end.is_wrong ? 0 : 1);
  end.wait();
}

void wrong_key(End& end) {
  end.remote.lkey += end.is_wrong ? 1 : 0;
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64));
  end.wait();
}

void short_receive(End& end) {
  end.receive(end.own_part(0, end.is_wrong ? 63 : 64));
  end.let_peer_send();
  end.wait();
}

// Neither a flush nor a peer that has gone is a mistake.
void range_or_flush(End& end) {
  end.receive(end.own_part(0, 64));
  end.meet();
  end.post(IBV_WR_RDMA_WRITE, end.own_part(page - 64, end.is_wrong ? 65 : 64));
  end.wait();
  end.wait();
}

void go_away(End& end) {
  if (!end.is_wrong) {
    ibv_destroy_qp(std::exchange(end.queue_pair, nullptr));
  }
  end.meet();
}

void leaked_region(End& end) {
  ibv_pd* const domain = need(ibv_alloc_pd(end.context));
  ibv_mr* const region = need(ibv_reg_mr(domain, end.memory, page, 0));
  if (!end.is_wrong) {
    ibv_dereg_mr(region);
    ibv_dealloc_pd(domain);
  }
}

void small_queue(End& end) {
  need(ibv_resize_cq(end.queue, end.is_wrong ? (2 * depth) - 1 : 2 * depth) == 0);
  end.receive(end.own_part(0, 64));
}

void late_receive(End& end) {
  if (!end.is_wrong) {
    end.receive(end.own_part(64, 64));
  }
  end.meet();
  if (end.is_wrong) {
    end.meet();
    // No event tells a program that a message waits, but each poll looks for one.
    const auto enough = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
    for (ibv_wc none{}; std::chrono::steady_clock::now() < enough; std::this_thread::yield()) {
      need(ibv_poll_cq(end.queue, 1, &none) == 0);
    }
    end.receive(end.own_part(64, 64));
  }
  end.wait();
}

void send_early(End& end) {
  end.meet();
  end.post(IBV_WR_SEND, end.own_part(0, 16), IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  if (end.is_wrong) {
    end.meet();
  }
  end.wait();
}

// The write's completion ends a sleep that the receive's would not.
void sleep_before_polling(End& end) {
  end.receive(end.own_part(64, 64));
  end.let_peer_send();
  ibv_req_notify_cq(end.queue, 0);
  end.wait_around([&] {
    end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
    await_event(end);
  });
  ibv_ack_cq_events(end.queue, 1);
  end.wait();
}

void much_memory(End& end) {
  const rlimit limit{.rlim_cur = 8 * page, .rlim_max = 8 * page};
  need(::setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  const std::size_t size = (end.is_wrong ? 8 : 7) * page;
  ibv_dereg_mr(end.add_region(map_pages(size), size));
}

void granted_inline(End& end) {
  end.post(IBV_WR_RDMA_WRITE, end.own_part(0, end.is_wrong ? 17 : 16), IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  end.wait();
}

// The rest are for the sanitizers to find.

void peek_at_receive(End& end) {
  end.receive(end.own_part(0, 64));
  end.let_peer_send();
  end.wait_around([&] { std::printf("%d\n", end.memory[9]); });
}

void peek_at_read(End& end) {
  auto* const block = static_cast<char*>(std::malloc(64));
  ibv_mr* const region = end.add_region(block, 64);
  end.post(IBV_WR_RDMA_READ, part(region, 0, 64));
  end.wait_around([&] { std::printf("%d\n", block[9]); });
  ibv_dereg_mr(region);
  std::free(block);
}

template <std::uint32_t size>
void receive_into_freed(End& end) {
  void* const block = std::malloc(size);
  ibv_mr* const region = end.add_region(block, size);
  end.receive(part(region, 0, size));
  if (end.is_wrong) {
    std::free(block);
  }
  end.let_peer_send();
  end.wait();
  ibv_dereg_mr(region);
  if (!end.is_wrong) {
    std::free(block);
  }
}

template <std::uint32_t size>
void send_block(End& end) {
  ibv_mr* const region = end.add_region(map_pages(size), size);
  end.meet();
  end.post(IBV_WR_SEND, part(region, 0, size));
  end.wait();
  end.meet();
  ibv_dereg_mr(region);
}

struct Case {
  void (*actor)(End&);
  void (*peer)(End&) = [](End& /*end*/) {};
};

}  // namespace

int main(int count, char** arguments) {
  const auto send_one = [](End& end) { end.send_messages(1); };
  const auto send_two = [](End& end) { end.send_messages(2); };
  const std::map<std::string_view, Case> cases{
      {"reused_source", {reused_source}},
      {"reused_unsignaled_source", {reused_unsignaled_source}},
      {"reused_source_before_answer", {reused_source_before_answer, answer}},
      {"forward_read", {forward_read}},
      {"forward_read_inline", {forward_read_inline}},
      {"shared_read_target", {shared_read_target}},
      {"shared_receive_buffer", {shared_receive_buffer, send_two}},
      {"early_deregistration", {early_deregistration}},
      {"deregistered_receive", {deregistered_receive, send_one}},
      {"early_free", {early_free}},
      {"early_unmapping", {early_unmapping}},
      {"stale_cache", {stale_cache}},
      {"stale_remote_key", {stale_remote_key, write_where_told}},
      {"short_region", {short_region, write_where_told}},
      {"never_signaled", {never_signaled}},
      {"overrun", {overrun, send_two}},
      {"forgotten_event", {forgotten_event}},
      {"wrong_key", {wrong_key}},
      {"short_receive", {short_receive, send_one}},
      {"range_or_flush", {range_or_flush, go_away}},
      {"leaked_region", {leaked_region}},
      {"small_queue", {small_queue}},
      {"late_receive", {late_receive, send_early}},
      {"sleep_before_polling", {sleep_before_polling, send_one}},
      {"much_memory", {much_memory}},
      {"granted_inline", {granted_inline}},
      {"peek_at_receive", {peek_at_receive, send_one}},
      {"peek_at_read", {peek_at_read}},
      {"freed_16", {receive_into_freed<16>, send_block<16>}},
      {"freed_16384", {receive_into_freed<16384>, send_block<16384>}},
  };
  need(count == 4);
  const Case& chosen = cases.at(arguments[1]);
  ::alarm(120);  // It ends by itself, whatever happens.
  End end(std::string_view(arguments[3]) == "actor", std::string_view(arguments[2]) == "wrong");
  (end.is_actor ? chosen.actor : chosen.peer)(end);
}
