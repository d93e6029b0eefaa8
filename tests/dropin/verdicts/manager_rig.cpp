#include "manager_rig.hpp"

#include <algorithm>
#include <utility>

#include "../verbs/manager.hpp"

namespace verbena::test::ibv {
namespace {

void destroy(rdma_cm_id*& id) {
  if (id != nullptr && id->qp != nullptr) {
    rdma_destroy_qp(id);
  }
  if (id != nullptr) {
    rdma_destroy_id(std::exchange(id, nullptr));
  }
}

std::string describe(const rdma_cm_event& event) {
  const rdma_conn_param& said = event.param.conn;
  const std::string_view data(static_cast<const char*>(said.private_data),
                              said.private_data != nullptr ? said.private_data_len : 0);
  std::ostringstream text;
  text << std::string_view(rdma_event_str(event.event)).substr(std::size("RDMA_CM_EVENT")) << ":"
       << event.status;
  if (!data.empty()) {
    text << " data=" << std::ranges::count(data, 'x') << "/" << data.size()
         << " depth=" << +said.initiator_depth << " resources=" << +said.responder_resources;
  }
  return text.str();
}

}  // namespace

ManagerRig::ManagerRig() { check(rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP)); }

ManagerRig::~ManagerRig() {
  destroy(id_);
  destroy(listener_);
  rdma_destroy_event_channel(channel_);
}

std::string ManagerRig::obey(const OrderLine& order) {
  if (order.object == "events") {
    return take_events();
  }
  if (id_ == nullptr) {
    return "no id";
  }
  if (order.object == "state") {
    return describe_queue_pair();
  }
  // librdmacm would follow a null pointer.
  if (id_->verbs == nullptr && order.object != "bind" && order.object != "resolve") {
    return "no device";
  }
  if (id_->qp == nullptr && (order.object == "connect" || order.object == "accept")) {
    return "no queue pair";
  }
  if (call(order) != 0) {
    return ::strerrorname_np(errno);
  }
  if (order.object == "connect") {
    is_readable(channel_->fd, 200ms);  // The drop-in gives a listener 0.1 s to turn up.
  }
  return "ok";
}

int ManagerRig::call(const OrderLine& order) {
  sockaddr_in address = device_address(htons(order.number<std::uint16_t>("port")));
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  const std::string data(order.number("data"), 'x');
  rdma_conn_param terms = saying(data);
  terms.initiator_depth = order.number<std::uint8_t>("depth");
  terms.responder_resources = order.number<std::uint8_t>("resources");
  ibv_qp_init_attr wishes{nullptr, nullptr, nullptr, nullptr, {4, 4, 1, 1, 0}, IBV_QPT_RC, 0};
  const std::map<std::string, std::function<int()>> calls{
      {"bind", [&] { return rdma_bind_addr(id_, name); }},
      {"listen", [&] { return rdma_listen(id_, 4); }},
      {"resolve", [&] { return rdma_resolve_addr(id_, nullptr, name, 2000); }},
      {"route", [&] { return rdma_resolve_route(id_, 2000); }},
      {"queue_pair", [&] { return rdma_create_qp(id_, nullptr, &wishes); }},
      {"connect", [&] { return rdma_connect(id_, &terms); }},
      {"accept", [&] { return rdma_accept(id_, &terms); }},
      {"reject", [&] { return rdma_reject(id_, terms.private_data, terms.private_data_len); }},
      {"disconnect", [&] { return rdma_disconnect(id_); }},
      {"destroy", [&] {
         destroy(id_);
         return 0;
       }}};
  return calls.at(order.object)();
}

std::string ManagerRig::take_events() {
  std::string text;
  for (rdma_cm_event* event = nullptr; is_readable(channel_->fd) && rdma_get_cm_event(channel_, &event) == 0;
       rdma_ack_cm_event(event)) {
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      listener_ = std::exchange(id_, event->id);
    }
    if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {  // When that comes is the device's choice.
      text += (text.empty() ? "" : ", ") + describe(*event);
    }
  }
  return text.empty() ? "none" : text;
}

std::string ManagerRig::describe_queue_pair() const {
  if (id_->qp == nullptr) {
    return "none";
  }
  const ibv_qp_attr attributes = attributes_of(id_->qp);
  std::ostringstream text;
  text << "state=" << attributes.qp_state;
  if (attributes.qp_state == IBV_QPS_RTS) {
    text << " rights=" << (attributes.qp_access_flags & all_rights) << " depth=" << +attributes.max_rd_atomic
         << " resources=" << +attributes.max_dest_rd_atomic << " rnr_timer=" << +attributes.min_rnr_timer;
  }
  return text.str();
}

}  // namespace verbena::test::ibv
