// Requests that fail.

#include <utility>

#include "end.hpp"

namespace mistakes {
namespace {

void wrong_key(End& end) {
  end.remote.lkey += end.is_wrong ? 1 : 0;
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64));
  end.wait();
}

void short_region(End& end) {
  ibv_mr* const region = end.add_region(end.memory, end.is_wrong ? 63 : 64);
  end.swap(part(region, 0, 64));
  end.meet();
  ibv_dereg_mr(region);
}

void missing_right(End& end) {
  ibv_mr* const region = need(ibv_reg_mr(end.domain, end.memory, page, end.is_wrong ? 0 : all_rights));
  end.post(IBV_WR_RDMA_READ, part(region, 0, 64));
  end.wait();
  ibv_dereg_mr(region);
}

void short_receive(End& end) {
  end.receive(end.own_part(0, end.is_wrong ? 63 : 64));
  end.let_peer_send();
  end.wait();
}

void absent_receive(End& end) {
  end.meet();
  end.post(IBV_WR_SEND, end.own_part(0, 64));
  end.wait();
}

void receive_if_right(End& end) {
  if (!end.is_wrong) {
    end.receive(end.own_part(0, 64));
  }
  end.meet();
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

void long_inline_data(End& end) {
  const ibv_sge data = end.own_part(0, end.is_wrong ? page : 16);
  if (end.try_post(IBV_WR_RDMA_WRITE, data, IBV_SEND_SIGNALED | IBV_SEND_INLINE) == 0) {
    end.wait();
  }
}

void receive_after_reset(End& end) {
  ibv_qp_attr to{};
  to.qp_state = end.is_wrong ? IBV_QPS_RESET : IBV_QPS_ERR;
  need(ibv_modify_qp(end.queue_pair, &to, IBV_QP_STATE) == 0);
  ibv_recv_wr request{};
  ibv_recv_wr* refused = nullptr;
  ibv_post_recv(end.queue_pair, &request, &refused);
}

// It leaves all its objects behind, with a status that says whether it has failed.
void exit_after_wrong_key(End& end) {
  end.remote.lkey += 1;
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64));
  end.wait();
  end.meet();
  std::exit(end.is_wrong ? 3 : 0);  // NOLINT(concurrency-mt-unsafe): it has one thread.
}

const Cases cases{
    {"long_inline_data", long_inline_data},
    {"receive_after_reset", receive_after_reset},
    {"exit_after_wrong_key", exit_after_wrong_key},
    {"wrong_key", wrong_key},
    {"short_region", short_region, write_where_told},
    {"missing_right", missing_right},
    {"short_receive", short_receive, send_messages<1>},
    {"absent_receive", absent_receive, receive_if_right, {.rnr_retry = 0}},
    {"range_or_flush", range_or_flush, go_away},
};

}  // namespace
}  // namespace mistakes
