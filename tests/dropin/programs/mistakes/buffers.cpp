// Buffers that are used twice at once.

#include <chrono>
#include <cstring>

#include "end.hpp"

namespace mistakes {
namespace {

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

// A program may watch the buffer for the data, as long as it has cleared it before the post.
void cleared_read_target(End& end) {
  end.meet();
  volatile char& last = end.memory[63];
  last = end.is_wrong ? 1 : 0;
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64));
  if (end.is_wrong) {
    last = 0;
  }
  while (last == 0) {
    std::this_thread::yield();
  }
  need(last == 'x');
  end.wait();
}

void offer_data(End& end) {
  std::memset(end.memory, 'x', page);
  end.meet();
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

// The actor is quick enough to poll each message before the next. It may count on that only if the peer waits
// for its word.
void shared_buffer_polled_in_time(End& end) {
  end.receive(end.own_part(0, 64));
  end.receive(end.own_part(64, 64));
  end.receive(end.own_part(0, 64));
  end.meet();
  end.wait();
  if (!end.is_wrong) {
    end.meet();
  }
  end.wait();
  end.wait();
}

void send_at_leisure(End& end) {
  end.meet();
  for (int sent = 0; sent != 3; ++sent) {
    end.post(IBV_WR_SEND, end.own_part(0, 64));
    end.wait();
    if (sent == 0 && end.is_wrong) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    } else if (sent == 0) {
      end.meet();
    }
  }
}

const Cases cases{
    {"reused_source", reused_source},
    {"reused_unsignaled_source", reused_unsignaled_source},
    {"reused_source_before_answer", reused_source_before_answer, answer},
    {"cleared_read_target", cleared_read_target, offer_data},
    {"forward_read", forward_read},
    {"forward_read_inline", forward_read_inline},
    {"shared_read_target", shared_read_target},
    {"shared_receive_buffer", shared_receive_buffer, send_messages<2>},
    {"shared_buffer_polled_in_time", shared_buffer_polled_in_time, send_at_leisure},
};

}  // namespace
}  // namespace mistakes
