// ibv_modify_qp(): the states and attributes of InfiniBand's specification, section 11.2.5.2.

#include <linux/capability.h>

#include "base/scope_exit.hpp"
#include "dropin/counters.hpp"
#include "dropin/queue_pair.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::dropin {
namespace {

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int at_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS;
constexpr int while_sending = IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS |
                              IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;

/// Each type has only those of these attributes that attributes_of() gives.
constexpr std::array transitions{
    Transition{IBV_QPS_RESET, IBV_QPS_INIT, at_init, 0},
    Transition{IBV_QPS_INIT, IBV_QPS_INIT, 0, at_init},
    Transition{IBV_QPS_INIT, IBV_QPS_RTR,
               IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                   IBV_QP_MIN_RNR_TIMER,
               IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    Transition{IBV_QPS_RTR, IBV_QPS_RTS,
               IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
               while_sending},
    Transition{IBV_QPS_RTS, IBV_QPS_RTS, 0, while_sending},
};

int attributes_of(ibv_qp_type type) noexcept {
  constexpr int common = IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_SQ_PSN;
  constexpr int connected = common | IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                            IBV_QP_RQ_PSN | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
  return type == IBV_QPT_UD ? common | IBV_QP_QKEY : (type == IBV_QPT_UC ? connected : ~IBV_QP_QKEY);
}

struct Attribute {
  int bit;
  const char* name;
  const char* field;
  std::size_t offset;
  std::size_t size;
  std::uint32_t least;
  std::uint32_t most;  // 0 for a field that is not checked here.
};

#define VERBENA_ATTRIBUTE(bit, field, least, most) \
  Attribute { bit, #bit, #field, offsetof(ibv_qp_attr, field), sizeof(ibv_qp_attr::field), least, most }
constexpr std::array attribute_table{
    VERBENA_ATTRIBUTE(IBV_QP_CUR_STATE, cur_qp_state, 0, IBV_QPS_ERR),
    VERBENA_ATTRIBUTE(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_PKEY_INDEX, pkey_index, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_PORT, port_num, port_number, port_number),
    VERBENA_ATTRIBUTE(IBV_QP_QKEY, qkey, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_AV, ah_attr, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
    VERBENA_ATTRIBUTE(IBV_QP_TIMEOUT, timeout, 0, 31),
    VERBENA_ATTRIBUTE(IBV_QP_RETRY_CNT, retry_cnt, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_RNR_RETRY, rnr_retry, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_RQ_PSN, rq_psn, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_ALT_PATH, alt_ah_attr, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_SQ_PSN, sq_psn, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_PATH_MIG_STATE, path_mig_state, 0, IBV_MIG_ARMED),
    VERBENA_ATTRIBUTE(IBV_QP_CAP, cap, 0, 0),
    VERBENA_ATTRIBUTE(IBV_QP_DEST_QPN, dest_qp_num, 0, 0xffffff),
};
#undef VERBENA_ATTRIBUTE

std::string names_of(int mask) {
  std::string names;
  for (const Attribute& attribute : attribute_table) {
    if ((mask & attribute.bit) != 0) {
      names += (names.empty() ? "" : ", ") + std::string(attribute.name);
      mask &= ~attribute.bit;
    }
  }
  return mask == 0 ? names : fmt::format("{}{}the bits {:#x}", names, names.empty() ? "" : " and ", mask);
}

std::string describe(const ibv_qp_attr& given, int mask) {
  std::string text = fmt::format(
      "qp_state={}",
      (mask & IBV_QP_STATE) != 0 && raw_value(given.qp_state) <= IBV_QPS_ERR ? name_of(given.qp_state) : "-");
  for (const Attribute& attribute : attribute_table) {
    if (std::uint32_t value = 0; (mask & attribute.bit) != 0 && attribute.size <= sizeof value) {
      std::memcpy(&value, reinterpret_cast<const std::byte*>(&given) + attribute.offset, attribute.size);
      text += fmt::format(", {}={:#x}", attribute.field, value);
    }
  }
  return (mask & IBV_QP_AV) != 0
             ? fmt::format("{}, dlid={:#x}, is_global={}", text, given.ah_attr.dlid, given.ah_attr.is_global)
             : text;
}

void check_mask(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  const auto* found = std::ranges::find_if(
      transitions, [&](const Transition& one) { return one.from == from && one.to == to; });
  if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
    decline(EOPNOTSUPP, "the state SQD is not offered");
  }
  if (found == transitions.end() && to != IBV_QPS_RESET && (to != IBV_QPS_ERR || from == IBV_QPS_RESET)) {
    refuse(EINVAL, "a queue pair cannot go from {} to {}; the way is RESET, INIT, RTR, RTS", name_of(from),
           name_of(to));
  }
  const Transition transition = found != transitions.end() ? *found : Transition{from, to, 0, 0};
  if (const int missing = transition.required & attributes_of(type) & ~mask; missing != 0) {
    refuse(EINVAL, "going from {} to {} needs {} in the mask", name_of(from), name_of(to), names_of(missing));
  }
  if (const int extra =
          mask & ~(IBV_QP_STATE | ((transition.required | transition.optional) & attributes_of(type)));
      extra != 0) {
    refuse(EINVAL, "going from {} to {}, this type of queue pair does not take {}", name_of(from),
           name_of(to), names_of(extra));
  }
}

/// `old`, with the fields of `given` that `mask` names.
ibv_qp_attr merge(ibv_qp_attr old, const ibv_qp_attr& given, int mask) {
  for (const Attribute& attribute : attribute_table) {
    if ((mask & attribute.bit) == 0) {
      continue;
    }
    const std::byte* const field = reinterpret_cast<const std::byte*>(&given) + attribute.offset;
    if (attribute.most != 0) {
      std::uint32_t value = std::to_integer<std::uint32_t>(*field);
      std::memcpy(&value, field, attribute.size == sizeof value ? sizeof value : 0);
      if (value < attribute.least || value > attribute.most) {
        refuse(EINVAL, "{} is {}, and must be from {} to {}", attribute.name, value, attribute.least,
               attribute.most);
      }
    }
    std::memcpy(reinterpret_cast<std::byte*>(&old) + attribute.offset, field, attribute.size);
  }
  if (old.pkey_index != 0) {
    refuse(EINVAL, "IBV_QP_PKEY_INDEX is {}, and the port has only P_Key 0", old.pkey_index);
  }
  if ((mask & IBV_QP_AV) != 0 && old.ah_attr.port_num != port_number) {
    refuse(EINVAL, "ah_attr.port_num is {}, and the device has only port 1", old.ah_attr.port_num);
  }
  if ((mask & IBV_QP_ALT_PATH) != 0) {
    if (given.alt_port_num != port_number || given.alt_ah_attr.port_num != port_number) {
      refuse(EINVAL, "alt_port_num is {} and alt_ah_attr.port_num is {}, and the device has only port 1",
             given.alt_port_num, given.alt_ah_attr.port_num);
    }
    old.alt_port_num = given.alt_port_num;
    old.alt_pkey_index = given.alt_pkey_index;
    old.alt_timeout = given.alt_timeout;
  }
  constexpr std::uint32_t controlled_key = 1U << 31U;
  if ((mask & IBV_QP_QKEY) != 0 && (old.qkey & controlled_key) != 0 && !has_capability(CAP_NET_RAW)) {
    refuse(EPERM, "the Q_Key {:#x} has its top bit set, and so needs CAP_NET_RAW", old.qkey);
  }
  old.rq_psn &= software::psn_mask;
  old.sq_psn &= software::psn_mask;
  return old;
}

void check_limits(const ibv_qp_attr& attributes, const Adapter& adapter) {
  const auto check = [](const char* name, unsigned value, std::uint64_t most) {
    if (value > most) {
      refuse(EINVAL, "{} is {}, and must be from 0 to {}", name, value, most);
    }
  };
  check("IBV_QP_MAX_QP_RD_ATOMIC", attributes.max_rd_atomic, adapter.limits().max_qp_init_rd_atom);
  check("IBV_QP_MAX_DEST_RD_ATOMIC", attributes.max_dest_rd_atomic, adapter.limits().max_qp_rd_atom);
  if (attributes.path_mtu > adapter.port().mtu()) {
    refuse(EINVAL, "IBV_QP_PATH_MTU stands for {} bytes, and the port's MTU is {}",
           128U << attributes.path_mtu, adapter.limits().mtu);
  }
}

std::chrono::nanoseconds retry_time(const ibv_qp_attr& attributes) noexcept {
  return software::retry_time(attributes.timeout, attributes.retry_cnt);
}

/// As long as an adapter would try, but long enough for a handshake on a machine that is busy. An unreliable
/// request is dropped as soon as it is known that its peer is not there.
Timeout link_timeout(const ibv_qp_attr& attributes, bool is_reliable) noexcept {
  constexpr std::chrono::nanoseconds shortest = std::chrono::seconds(2);
  if (!is_reliable || attributes.timeout == 0) {
    return is_reliable ? forever : Timeout(std::chrono::seconds(0));
  }
  return std::max(retry_time(attributes), shortest);
}

/// InfiniBand's specification, table 45: from 10 us on, two steps double it, and 0 stands for the longest.
std::chrono::microseconds receiver_not_ready_delay(unsigned code) noexcept {
  constexpr unsigned codes = 32;
  const unsigned step = ((code + codes - 1) % codes) + 1;
  return std::chrono::microseconds(step == 1 ? 10 : (step % 2 == 0 ? 10U : 15U) << (step / 2));
}

software::SendTerms terms_of(const QueuePair& queue_pair) noexcept {
  const ibv_qp_attr& attributes = queue_pair.attributes;
  return {.capabilities =
              queue_pair.core->has_link() ? queue_pair.core->capabilities() : software::shm::capabilities,
          .initiator_depth = std::max<std::uint32_t>(attributes.max_rd_atomic, 1),
          .receiver_not_ready_retries = std::min(attributes.rnr_retry, retry_forever),
          .receiver_not_ready_delay = receiver_not_ready_delay(attributes.min_rnr_timer),
          .responds = attributes.max_dest_rd_atomic != 0,
          .link_timeout = link_timeout(attributes, queue_pair.qp_base.qp_type == IBV_QPT_RC),
          .retries_in_vain = true,
          .retry_time = attributes.timeout != 0 ? Timeout(retry_time(attributes)) : forever,
          .path = {.first_expected_psn = attributes.rq_psn,
                   .first_sent_psn = attributes.sq_psn,
                   .mtu = 128U << attributes.path_mtu,
                   .responder_resources = attributes.max_dest_rd_atomic}};
}

void connect_to_peer(QueuePair& queue_pair) {
  const ibv_ah_attr& address = queue_pair.attributes.ah_attr;
  const AdapterPort& port = queue_pair.adapter().port();
  const software::DatagramPath path = port.path_of(address);
  software::Route::Terms terms{
      .peer = {.number = queue_pair.attributes.dest_qp_num, .host = path.host.value_or(software::Host())},
      .source = software::Host::from_gid(path.envelope.source_gid)};
  (path.host ? terms.doubt : terms.obstacle) = port.doubt_about(address);
  const bool is_local = path.host && queue_pair.device().port().directory().is_local(*path.host);
  count_traffic(queue_pair, is_local ? terms.peer.number : 0);
  queue_pair.device().port().connect(queue_pair.core->number(), std::move(terms));
}

void enter(QueuePair& queue_pair, ibv_qp_state to) {
  software::QueuePair& core = *queue_pair.core;
  const software::Posts posts = to == IBV_QPS_RTS ? software::Posts::all : software::Posts::receives;
  if (queue_pair.datagram != nullptr) {
    core.admit(posts);
    queue_pair.datagram->set_key(queue_pair.attributes.qkey);
    if (to >= IBV_QPS_RTR) {
      queue_pair.datagram->start(static_cast<std::uint32_t>(queue_pair.adapter().limits().mtu));
    }
    return;
  }
  core.set_remote_access(Access{queue_pair.attributes.qp_access_flags} & Access::all);
  if (to >= IBV_QPS_RTR) {
    core.start(terms_of(queue_pair));
  }
  core.admit(posts);  // After the terms, which another thread's post may need at once.
  if (to == IBV_QPS_RTR) {
    base::ScopeExit undo([&] { core.stand_down(); });
    connect_to_peer(queue_pair);
    undo.dismiss();
  }
}

/// On iWARP the connection manager makes a queue pair ready, and any other state ends the connection.
void enter_on_iwarp(software::QueuePair& core, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_SQD || to == IBV_QPS_ERR) {
    core.disconnect();
  } else if (to == IBV_QPS_RTS) {
    refuse(EINVAL, "on iWARP, only the connection manager moves a queue pair to RTS");
  } else if (from == IBV_QPS_RESET) {
    core.admit(software::Posts::receives);
  }
}

}  // namespace

const char* name_of(ibv_qp_state state) noexcept {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return names[state];
}

void QueuePair::modify(const ibv_qp_attr& given, int mask) {
  for (const auto& [bit, state] :
       {std::pair{IBV_QP_STATE, &given.qp_state}, {IBV_QP_CUR_STATE, &given.cur_qp_state}}) {
    if ((mask & bit) != 0 && raw_value(*state) > IBV_QPS_ERR) {
      refuse(EINVAL, "{} is no state", raw_value(*state));
    }
  }
  const auto lock = device().lock();
  const ibv_qp_state from = current_state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? given.qp_state : from;
  // The driver of an adapter that has failed lets the steps of a teardown succeed.
  if (device().is_removed || (to != IBV_QPS_ERR && to != IBV_QPS_RESET)) {
    parent->check_device();
  }
  if ((mask & IBV_QP_CUR_STATE) != 0 && given.cur_qp_state != from) {
    refuse(EINVAL, "cur_qp_state is {}, but the queue pair is in {}", name_of(given.cur_qp_state),
           name_of(from));
  }
  if (!adapter().is_iwarp()) {
    check_mask(qp_base.qp_type, from, to, mask);
  }
  if ((mask & IBV_QP_AV) != 0) {
    static_cast<void>(adapter().port().path_of(given.ah_attr));
  }
  if ((mask & IBV_QP_ALT_PATH) != 0 && adapter().port().lid() == 0) {
    refuse(EINVAL, "only InfiniBand has alternate paths");
  }
  const ibv_qp_attr merged = merge(attributes, given, mask);
  check_limits(merged, adapter());
  responder_resources =
      Share(adapter(), Counted::res_rd_atom, merged.max_dest_rd_atomic, responder_resources);
  attributes = merged;
  if (to == IBV_QPS_RESET) {
    reset();
  } else if (adapter().is_iwarp()) {
    if (to != from) {
      enter_on_iwarp(*core, from, to);
    }
  } else if (to == IBV_QPS_ERR) {
    core->flush(std::nullopt);
  } else {
    enter(*this, to);
  }
  qp_base.state = to;
}

extern "C" int ibv_modify_qp(ibv_qp* native, ibv_qp_attr* attributes, int mask) {
  return status_call("ibv_modify_qp", [&] {
    auto& queue_pair = own<QueuePair>(native);
    describe_call("{}, {}", fmt::ptr(native),
                  Call::observed() != nullptr ? describe(required(attributes), mask) : "");
    queue_pair.modify(required(attributes), mask);
  });
}

}  // namespace verbena::dropin
