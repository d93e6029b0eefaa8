#include "station.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <string_view>

#include "manager_rig.hpp"
#include "order_line.hpp"

namespace verbena::test::ibv {
namespace {

constexpr std::size_t region_size = 16384;
constexpr std::size_t inbox = 8192;
constexpr std::array<std::string_view, 3> region_names{"open", "readable", "private"};
constexpr std::array<unsigned, 3> region_rights{all_rights | IBV_ACCESS_MW_BIND, IBV_ACCESS_REMOTE_READ,
                                                IBV_ACCESS_LOCAL_WRITE};
/// What requests call the first byte of each.
constexpr std::uint64_t region_address = 0x100000;

std::string outcome_of(int failure) {
  return failure == 0 ? "ok" : ::strerrorname_np(failure > 0 ? failure : errno);
}

/// Says whether it could be made, and destroys it.
template <typename Object>
std::string outcome_of(Object* made, int (*destroy)(Object*)) {
  return outcome_of(made != nullptr ? destroy(made) : -1);
}

std::string describe(const ibv_wc& completion) {
  static const std::map<int, std::string> statuses{{IBV_WC_LOC_LEN_ERR, "LOC_LEN"},
                                                   {IBV_WC_LOC_QP_OP_ERR, "LOC_QP_OP"},
                                                   {IBV_WC_LOC_PROT_ERR, "LOC_PROT"},
                                                   {IBV_WC_WR_FLUSH_ERR, "FLUSH"},
                                                   {IBV_WC_MW_BIND_ERR, "MW_BIND"},
                                                   {IBV_WC_LOC_ACCESS_ERR, "LOC_ACCESS"},
                                                   {IBV_WC_REM_INV_REQ_ERR, "REM_INV_REQ"},
                                                   {IBV_WC_REM_ACCESS_ERR, "REM_ACCESS"},
                                                   {IBV_WC_REM_OP_ERR, "REM_OP"},
                                                   {IBV_WC_RETRY_EXC_ERR, "RETRY_EXC"},
                                                   {IBV_WC_RNR_RETRY_EXC_ERR, "RNR_RETRY_EXC"}};
  static const std::map<int, std::string> opcodes{{IBV_WC_SEND, "send"},
                                                  {IBV_WC_RDMA_WRITE, "write"},
                                                  {IBV_WC_RDMA_READ, "read"},
                                                  {IBV_WC_COMP_SWAP, "swap"},
                                                  {IBV_WC_FETCH_ADD, "add"},
                                                  {IBV_WC_BIND_MW, "bind"},
                                                  {IBV_WC_LOCAL_INV, "invalidate"},
                                                  {IBV_WC_RECV, "message"},
                                                  {IBV_WC_RECV_RDMA_WITH_IMM, "written"}};
  const std::string id = completion.wr_id != 0 ? "#" + std::to_string(completion.wr_id) : "";
  if (completion.status != IBV_WC_SUCCESS) {  // Nothing else is defined then.
    const auto known = statuses.find(completion.status);
    return (known != statuses.end() ? known->second : std::to_string(completion.status)) + id;
  }
  std::string text = opcodes.at(completion.opcode);
  if ((completion.opcode & IBV_WC_RECV) != 0) {
    text += ":" + std::to_string(completion.byte_len);
    text += (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? ":" + std::to_string(completion.imm_data) : "";
  }
  return text + id;
}

/// A completion queue, and what has been taken from it.
struct Log {
  void poll() {
    for (ibv_wc completion{}; ibv_poll_cq(queue.get(), 1, &completion) == 1; ++taken) {
      unreported.push_back(describe(completion));
    }
  }

  Owned<ibv_cq> queue;
  std::vector<std::string> unreported{};
  std::size_t taken = 0;
};

/// What the peer needs to know.
struct Card {
  std::uint32_t queue_pair;
  std::uint32_t lid;
  std::array<std::uint32_t, 3> regions;
  std::array<std::uint32_t, 2> windows;
};

class Rig {
 public:
  Rig(ibv_context* context, const OrderLine& order)
      : context_(context),
        type_(order.object == "rc" ? IBV_QPT_RC : (order.object == "uc" ? IBV_QPT_UC : IBV_QPT_UD)) {
    for (std::size_t index = 0; index < region_rights.size(); ++index) {
      std::ranges::copy(make_pattern(region_size, order.number("seed", 1) + index),
                        pages_->at(index).bytes.begin());
      regions_.push_back(owned(ibv_reg_mr_iova(domain_.get(), &pages_->at(index), region_size, region_address,
                                               region_rights.at(index)),
                               ibv_dereg_mr));
    }
    for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
      windows_.push_back(owned(ibv_alloc_mw(domain_.get(), type), ibv_dealloc_mw));
    }
    const std::uint32_t slots = order.number("slots", 16);
    if (order.number("srq") != 0) {
      ibv_srq_init_attr sizes{.srq_context = nullptr,
                              .attr = {.max_wr = slots, .max_sge = 2, .srq_limit = 0}};
      shared_ = owned(ibv_create_srq(domain_.get(), &sizes), ibv_destroy_srq);
    }
    ibv_qp_init_attr wishes = wishes_for(slots, 2);
    queue_pair_ = owned(ibv_create_qp(domain_.get(), &wishes), ibv_destroy_qp);
    own_ = {queue_pair_->qp_num,
            own_address(context_).dlid,
            {regions_[0]->rkey, regions_[1]->rkey, regions_[2]->rkey},
            {windows_[0]->rkey, windows_[1]->rkey}};
  }

  std::string obey(const OrderLine& order) {
    static const std::map<std::string, std::string (Rig::*)(const OrderLine&)> verbs{
        {"card", &Rig::card},       {"meet", &Rig::meet},       {"modify", &Rig::modify},
        {"receive", &Rig::receive}, {"post", &Rig::post},       {"settle", &Rig::settle},
        {"sends", &Rig::report},    {"receives", &Rig::report}, {"events", &Rig::events},
        {"state", &Rig::state},     {"memory", &Rig::memory},   {"call", &Rig::call},
        {"psns", &Rig::psns}};
    return std::invoke(verbs.at(order.verb), *this, order);
  }

 private:
  struct alignas(4096) Pages {
    std::array<std::byte, region_size> bytes;
  };

  static std::size_t region_index(std::string_view name) {
    return static_cast<std::size_t>(std::ranges::find(region_names, name) - region_names.begin());
  }
  static std::uint32_t key_in(const Card& card, const std::string& name, std::uint32_t tag = 0) {
    if (name.starts_with("window")) {
      const std::uint32_t first = card.windows.at(name == "window1" ? 0 : 1);
      return (first & ~0xffU) | ((first + tag) & 0xffU);
    }
    return name != "nothing" ? card.regions.at(region_index(name)) : card.regions[0] ^ 0x55aa00U;
  }

  ibv_qp_init_attr wishes_for(std::uint32_t slots, std::uint32_t elements) {
    return {nullptr,
            sends_.queue.get(),
            receives_.queue.get(),
            shared_.get(),
            {slots, slots, elements, elements, 64},
            type_,
            0};
  }

  std::vector<ibv_sge> elements_of(const OrderLine& order) {
    const std::string memory = order.word("memory", "open");
    const bool is_inline = (order.number("flags") & IBV_SEND_INLINE) != 0;
    std::uint64_t address =
        order.number("at") + (is_inline ? reinterpret_cast<std::uintptr_t>(pages_->data()) : region_address);
    std::uint32_t left = order.number("size", 8);
    std::vector<ibv_sge> elements;
    for (std::uint32_t pieces = order.number("pieces", 1); pieces != 0; --pieces) {
      elements.push_back({address, left / pieces, key_in(own_, memory)});
      address += elements.back().length;
      left -= elements.back().length;
    }
    return elements;
  }

  std::string card(const OrderLine& /*order*/) {
    std::string text;
    for (std::size_t index = 0;
         const std::uint32_t word : std::bit_cast<std::array<std::uint32_t, 7>>(own_)) {
      text += " " + std::to_string(index++) + "=" + std::to_string(word);
    }
    return text;
  }

  std::string meet(const OrderLine& order) {
    std::array<std::uint32_t, 7> words{};
    std::ranges::generate(words, [&, index = 0]() mutable { return order.number(std::to_string(index++)); });
    peer_ = std::bit_cast<Card>(words);
    address_ = own_address(context_);
    address_.dlid = static_cast<std::uint16_t>(peer_.lid);
    path_ = owned(ibv_create_ah(domain_.get(), &address_), ibv_destroy_ah);
    return "ok";
  }

  [[nodiscard]] int mask_for(ibv_qp_state state) const {
    const bool is_reliable = type_ == IBV_QPT_RC;
    switch (state) {
      case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type_ == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
      case IBV_QPS_RTR:
        return (type_ != IBV_QPT_UD ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0) |
               (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
      case IBV_QPS_RTS:
        return IBV_QP_SQ_PSN |
               (is_reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
                            : 0);
      default:
        return 0;
    }
  }

  std::string modify(const OrderLine& order) {
    static const std::map<std::string, ibv_qp_state> states{{"reset", IBV_QPS_RESET},
                                                            {"init", IBV_QPS_INIT},
                                                            {"rtr", IBV_QPS_RTR},
                                                            {"rts", IBV_QPS_RTS},
                                                            {"error", IBV_QPS_ERR}};
    ibv_qp_attr wanted{};
    wanted.qp_state = states.at(order.object);
    wanted.cur_qp_state = queue_pair_->state;
    wanted.port_num = order.number<std::uint8_t>("port", 1);
    wanted.qkey = datagram_key;
    wanted.qp_access_flags = order.number("rights", all_rights);
    wanted.ah_attr = address_;
    wanted.path_mtu = static_cast<ibv_mtu>(std::countr_zero(order.number("mtu", 1024) / 128));
    wanted.dest_qp_num = peer_.queue_pair;
    wanted.rq_psn = order.number("rq_psn");
    wanted.sq_psn = order.number("sq_psn");
    wanted.max_dest_rd_atomic = order.number<std::uint8_t>("reads", 4);
    wanted.max_rd_atomic = 4;
    wanted.min_rnr_timer = order.number<std::uint8_t>("rnr_timer", 12);
    wanted.rnr_retry = order.number<std::uint8_t>("rnr_retry", 7);
    wanted.timeout = order.number<std::uint8_t>("timeout", 14);
    wanted.retry_cnt = 3;
    return outcome_of(
        ibv_modify_qp(queue_pair_.get(), &wanted,
                      (IBV_QP_STATE | mask_for(wanted.qp_state)) ^ order.number<int>("toggle")));
  }

  std::string receive(const OrderLine& order) {
    std::vector<ibv_sge> elements = elements_of(order);
    ibv_recv_wr request{order.number("id"), nullptr, elements.data(), static_cast<int>(elements.size())};
    ibv_recv_wr* refused = nullptr;
    return outcome_of(shared_ ? ibv_post_srq_recv(shared_.get(), &request, &refused)
                              : ibv_post_recv(queue_pair_.get(), &request, &refused));
  }

  ibv_mw_bind_info range_of(const OrderLine& order) {
    return {regions_.at(region_index(order.word("memory", "open"))).get(),
            region_address + order.number("at"), order.number("size", 4096),
            order.number("rights", all_rights & ~unsigned{IBV_ACCESS_LOCAL_WRITE})};
  }

  int post_request(const OrderLine& order) {
    static const std::map<std::string, ibv_wr_opcode> opcodes{{"write", IBV_WR_RDMA_WRITE},
                                                              {"write_imm", IBV_WR_RDMA_WRITE_WITH_IMM},
                                                              {"send", IBV_WR_SEND},
                                                              {"send_imm", IBV_WR_SEND_WITH_IMM},
                                                              {"read", IBV_WR_RDMA_READ},
                                                              {"swap", IBV_WR_ATOMIC_CMP_AND_SWP},
                                                              {"add", IBV_WR_ATOMIC_FETCH_AND_ADD},
                                                              {"invalidate", IBV_WR_LOCAL_INV},
                                                              {"bind", IBV_WR_BIND_MW},
                                                              {"send_inv", IBV_WR_SEND_WITH_INV}};
    const std::string key = order.word("key", "open");
    const std::uint32_t tag = order.number("tag", 1);
    const std::uint64_t to = region_address + order.number("to");
    std::vector<ibv_sge> elements = elements_of(order);
    ibv_send_wr request{};
    request.wr_id = order.number("id");
    request.opcode = opcodes.at(order.object);
    request.send_flags = order.number("flags") ^ IBV_SEND_SIGNALED;
    request.sg_list = elements.data();
    request.num_sge = static_cast<int>(elements.size());
    request.imm_data = order.number("immediate", 7);
    request.wr.rdma = {to, key_in(peer_, key, tag)};
    if (order.object == "bind" && key == "window1") {
      ibv_mw_bind binding{request.wr_id, request.send_flags, range_of(order)};
      return ibv_bind_mw(queue_pair_.get(), windows_[0].get(), &binding);
    }
    if (order.object == "bind" || order.object == "invalidate") {
      request.num_sge = 0;
      request.invalidate_rkey = order.object == "invalidate" ? key_in(own_, key, tag) : 0;
      request.bind_mw = {windows_[1].get(), key_in(own_, key, tag), range_of(order)};
    } else if (order.object == "send_inv") {
      request.invalidate_rkey = key_in(peer_, key, tag);
    } else if (order.object == "swap" || order.object == "add") {
      request.wr.atomic = {to, order.number("operand", 5), 9, key_in(peer_, key, tag)};
    }
    if (type_ == IBV_QPT_UD) {
      request.wr.ud = {path_.get(), peer_.queue_pair, order.number("qkey", datagram_key)};
    }
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(queue_pair_.get(), &request, &refused);
  }

  /// In `flags`, IBV_SEND_SIGNALED stands for a request that is not.
  std::string post(const OrderLine& order) {
    const int failure = post_request(order);
    sends_due_ += failure == 0 && (order.number("flags") & IBV_SEND_SIGNALED) == 0 ? 1U : 0U;
    return outcome_of(failure);
  }

  std::string settle(const OrderLine& /*order*/) {
    const bool has_all = eventually(
        [this] {
          sends_.poll();
          return sends_.taken >= sends_due_;
        },
        patience / 3);
    sends_due_ = sends_.taken;
    return has_all ? "ok" : "a request hangs";
  }

  static std::string joined(const std::vector<std::string>& words) {
    return words.empty() ? "none"
                         : std::accumulate(words.begin() + 1, words.end(), words.front(),
                                           [](const std::string& text, const std::string& word) {
                                             return text + " " + word;
                                           });
  }

  std::string report(const OrderLine& order) {
    Log& log = order.verb == "sends" ? sends_ : receives_;
    static_cast<void>(eventually(
        [&] {
          log.poll();
          return log.unreported.size() >= order.number("count");
        },
        patience / 2));
    return joined(std::exchange(log.unreported, {}));
  }

  std::string events(const OrderLine& order) {
    static const std::map<int, std::string> names{
        {IBV_EVENT_QP_FATAL, "QP_FATAL"},           {IBV_EVENT_QP_REQ_ERR, "QP_REQ_ERR"},
        {IBV_EVENT_QP_ACCESS_ERR, "QP_ACCESS_ERR"}, {IBV_EVENT_COMM_EST, "COMM_EST"},
        {IBV_EVENT_SRQ_LIMIT_REACHED, "SRQ_LIMIT"}, {IBV_EVENT_QP_LAST_WQE_REACHED, "LAST_WQE"}};
    std::vector<std::string> seen;
    for (ibv_async_event event{};
         is_readable(context_->async_fd, seen.size() < order.number("count") ? patience / 2 : 0s) &&
         ibv_get_async_event(context_, &event) == 0;
         ibv_ack_async_event(&event)) {
      seen.push_back(names.contains(event.event_type) ? names.at(event.event_type)
                                                      : ibv_event_type_str(event.event_type));
    }
    return joined(seen);
  }

  std::string state(const OrderLine& /*order*/) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    check(ibv_query_qp(queue_pair_.get(), &attributes, IBV_QP_STATE, &initial));
    return std::array{"reset", "init", "rtr", "rts", "sqd", "sqe", "error"}.at(attributes.qp_state);
  }

  std::string psns(const OrderLine& /*order*/) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    check(ibv_query_qp(queue_pair_.get(), &attributes, IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &initial));
    return "sq_psn=" + std::to_string(attributes.sq_psn) + " rq_psn=" + std::to_string(attributes.rq_psn);
  }

  /// A hash of a range of every region, but for the place of a datagram's header, which may be undefined.
  std::string memory(const OrderLine& order) {
    std::size_t sum = 0;
    std::ranges::fill(std::span(pages_->front().bytes).subspan(inbox - header_room, header_room),
                      std::byte{});
    for (const Pages& pages : *pages_) {
      const std::string_view bytes(reinterpret_cast<const char*>(pages.bytes.data()), region_size);
      sum +=
          std::hash<std::string_view>()(bytes.substr(order.number("at"), order.number("size", region_size)));
    }
    return std::to_string(sum);
  }

  std::string call(const OrderLine& order) {
    const std::uint32_t value = order.number("value");
    const std::map<std::string, std::function<std::string()>> calls{
        {"create_cq",
         [&] {
           return outcome_of(ibv_create_cq(context_, static_cast<int>(value), nullptr, nullptr, 0),
                             ibv_destroy_cq);
         }},
        {"resize_cq",
         [&] { return outcome_of(ibv_resize_cq(receives_.queue.get(), static_cast<int>(value))); }},
        {"destroy_cq", [&] { return outcome_of(ibv_destroy_cq(sends_.queue.get())); }},
        {"dealloc_pd", [&] { return outcome_of(ibv_dealloc_pd(domain_.get())); }},
        {"reg_mr",
         [&] {
           return outcome_of(ibv_reg_mr(domain_.get(), pages_->data(), order.number("size", 8), value),
                             ibv_dereg_mr);
         }},
        {"create_qp",
         [&] {
           ibv_qp_init_attr wishes = wishes_for(value, order.number("pieces", 1));
           return outcome_of(ibv_create_qp(domain_.get(), &wishes), ibv_destroy_qp);
         }},
        {"create_srq",
         [&] {
           ibv_srq_init_attr sizes{nullptr, {value, order.number("pieces", 1), 0}};
           return outcome_of(ibv_create_srq(domain_.get(), &sizes), ibv_destroy_srq);
         }},
        {"arm_srq",
         [&] {
           ibv_srq_attr limit{0, 0, value};
           return shared_ ? outcome_of(ibv_modify_srq(shared_.get(), &limit, IBV_SRQ_LIMIT)) : "none";
         }},
        {"create_ah",
         [&] {
           ibv_ah_attr address = address_;
           address.port_num = static_cast<std::uint8_t>(value);
           return outcome_of(ibv_create_ah(domain_.get(), &address), ibv_destroy_ah);
         }},
        {"query_port", [&] {
           ibv_port_attr port{};
           return outcome_of(ibv_query_port(context_, static_cast<std::uint8_t>(value), &port));
         }}};
    return calls.at(order.object)();
  }

  ibv_context* context_;
  ibv_qp_type type_;
  std::unique_ptr<std::array<Pages, 3>> pages_ = std::make_unique<std::array<Pages, 3>>();
  Owned<ibv_pd> domain_ = owned(ibv_alloc_pd(context_), ibv_dealloc_pd);
  Log sends_{owned(ibv_create_cq(context_, 256, nullptr, nullptr, 0), ibv_destroy_cq)};
  Log receives_{owned(ibv_create_cq(context_, 256, nullptr, nullptr, 0), ibv_destroy_cq)};
  std::vector<Owned<ibv_mr>> regions_;
  std::vector<Owned<ibv_mw>> windows_;
  Owned<ibv_srq> shared_{nullptr, nullptr};
  Owned<ibv_ah> path_{nullptr, nullptr};
  Owned<ibv_qp> queue_pair_{nullptr, nullptr};
  ibv_ah_attr address_{};
  Card own_{};
  Card peer_{};
  std::size_t sends_due_ = 0;
};

VERBENA_PEER(station) {
  const Owned<ibv_context> context = open_device();
  std::optional<Rig> rig;
  std::optional<ManagerRig> manager;
  for (std::string line = hear_parent(); !line.empty(); line = hear_parent()) {
    const OrderLine order(line);
    if (order.verb == "open") {
      manager.reset();
      rig.emplace(context.get(), order);
      tell_parent("ok");
    } else if (order.verb == "cm") {
      tell_parent((manager ? *manager : manager.emplace()).obey(order));
    } else {
      tell_parent(rig.value().obey(order));
    }
  }
}

ChildOptions options_for(Setting setting, const std::string& address) {
  ChildOptions options{.captures_errors = true};
  if (setting != Setting::kernel) {
    options.environment = {"LD_LIBRARY_PATH=" DROP_IN_FOLDER, "VERBENA_TEST_DEVICE=verbena0",
                           "VERBENA_TEST_ADDRESS=127.0.0.1"};
  }
  if (setting == Setting::two_hosts) {
    options.environment.push_back("VERBENA_NETWORK=" + address);
  }
  return options;
}

}  // namespace

Stations::Stations(Setting setting)
    : Stations(options_for(setting, "127.0.0.1"), options_for(setting, "127.0.0.2")) {}

void Stations::open(const std::string& first, const std::string& second) {
  a("open " + first + " seed=10");
  b("open " + second + " seed=20");
  a("meet" + b("card"));
  b("meet" + a("card"));
}

void Stations::start(Station& station, const std::string& settings) {
  for (const char* order : {"modify init ", "modify rtr ", "modify rts "}) {
    EXPECT_EQ(station(order + settings), "ok") << order << settings;
  }
}

}  // namespace verbena::test::ibv
