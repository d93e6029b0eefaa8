#pragma once

#include <rdma/rdma_cma.h>

#include <string>

#include "order_line.hpp"

namespace verbena::test::ibv {

/// A station's part in the connection manager, for the orders that begin with `cm`. It has one id. If that
/// listens, the id of its first request takes its place in the orders that follow.
class ManagerRig {
 public:
  ManagerRig();
  ManagerRig(const ManagerRig&) = delete;
  ManagerRig& operator=(const ManagerRig&) = delete;
  ~ManagerRig();

  std::string obey(const OrderLine& order);

 private:
  int call(const OrderLine& order);
  std::string take_events();
  [[nodiscard]] std::string describe_queue_pair() const;

  rdma_event_channel* channel_ = rdma_create_event_channel();
  rdma_cm_id* id_ = nullptr;
  rdma_cm_id* listener_ = nullptr;
};

}  // namespace verbena::test::ibv
