// The client's first call has its plan, and fails if the server refuses that. It ends the test by
// disconnecting.

#include "bench/rpc_tests.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <vector>

#include "bench/payload.hpp"
#include "bench/timing.hpp"
#include "mailbox.hpp"
#include "text.hpp"
#include "verbena/rpc/client.hpp"
#include "verbena/rpc/server.hpp"
#include "wire.hpp"

namespace verbena::cli {
namespace {

constexpr std::uint32_t plan_method = 0;
constexpr std::uint32_t echo_method = 1;
constexpr std::uint32_t calls_under_way = 32;

// A window of requests, and their replies, must fit in the server's memory.
MessageOptions limits_for_calls(const Admission& admission) {
  const std::uint64_t share = admission.max_memory / calls_under_way / 2;
  return {
      .max_message_size = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(share, 1024, Plan::max_size)),
      .window = calls_under_way};
}

class CallServer final : public BenchServer {
 public:
  CallServer(const Address& address, const ConnectionOptions& connection, const Admission& admission)
      : admission_(admission), server_({.messages = limits_for_calls(admission)}) {
    server_.handle(plan_method, [this](RpcCall& call) { admit(call); });
    server_.handle(echo_method, [](RpcCall& call) { call.reply(call.bytes()); });
    address_ = server_.listen(address, {.connection = connection, .backlog = 16});
  }

  [[nodiscard]] SocketAddress address() const override { return address_; }

  Plan serve(Timeout timeout) override {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_until(lock, timeout.deadline(), [this] { return !admitted_.empty(); })) {
      throw Error(Errc::timed_out, "wait for a client");
    }
    auto [plan, call] = std::move(admitted_.front());
    admitted_.pop_front();
    lock.unlock();
    const std::shared_ptr<const Endpoint> client = call.endpoint().shared_from_this();
    call.reply();
    const Deadline deadline = Clock::now() + 2 * plan.duration + bench_patience;
    if (!std::const_pointer_cast<Endpoint>(client)->wait_for_disconnect(deadline)) {
      throw Error(Errc::timed_out, "wait for the client to finish");
    }
    return plan;
  }

 private:
  void admit(RpcCall& call) try {
    Plan plan = admission_.admit(call.bytes());
    const std::scoped_lock lock(mutex_);
    admitted_.emplace_back(std::move(plan), std::move(call));
    changed_.notify_one();
  } catch (const ProtocolError& error) {
    call.fail(error.what());
  }

  Admission admission_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Plan, RpcCall>> admitted_;
  SocketAddress address_;
  RpcServer server_;
};

void check_answer(const RpcResult& result) {
  RpcResult(result.status(), false, result ? std::string() : printable(result.text())).throw_if_failed();
}

// Makes the requests and checks the replies, which come in the same order.
class Caller {
 public:
  explicit Caller(const Plan& plan) : verifies_(plan.payload == Payload::verified), request_(plan.size) {}

  RpcBytes next_request() {
    if (verifies_) {
      write_pattern(request_, sent_++);
    }
    return request_;
  }

  void check(const RpcResult& result) {
    if (!result) {
      check_answer(result);
    }
    if (result.bytes().size() != request_.size()) {
      throw std::runtime_error("a reply arrived with the wrong length");
    }
    if (verifies_) {
      check_pattern(result.bytes(), received_++);
    }
  }

 private:
  bool verifies_;
  std::vector<std::byte> request_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

// Keeps calls under way from the client's own thread: each reply starts the next.
class Pipeline {
 public:
  Pipeline(RpcClient& client, const Plan& plan) : client_(client), caller_(plan) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() { client_.close(); }

  Measurement measure(Clock::duration duration) {
    start();
    watch(warm_up_time(duration));
    const Clock::time_point begin = Clock::now();
    const std::uint64_t before = replies_;
    do {
      watch(duration);
    } while (replies_ == before);
    return {.messages = replies_ - before, .elapsed = Clock::now() - begin};
  }

 private:
  void start() {
    client_
        .start_call(echo_method, caller_.next_request(), bench_patience,
                    [this](const RpcResult& result) { on_reply(result); })
        .throw_if_failed();
  }

  void on_reply(const RpcResult& result) try {
    caller_.check(result);
    for (std::uint32_t due = replies_++ == 0 ? calls_under_way : 1; due > 0; --due) {
      start();
    }
  } catch (...) {
    if (!std::exchange(has_failed_, true)) {
      failure_.set_exception(std::current_exception());
    }
  }

  void watch(Clock::duration duration) {
    if (failed_.wait_for(duration) == std::future_status::ready) {
      failed_.get();
    }
  }

  RpcClient& client_;
  Caller caller_;
  std::atomic<std::uint64_t> replies_ = 0;
  bool has_failed_ = false;
  std::promise<void> failure_;
  std::future<void> failed_ = failure_.get_future();
};

}  // namespace

std::unique_ptr<BenchServer> listen_for_calls(const Address& address, const ConnectionOptions& connection,
                                              const Admission& admission) {
  return std::make_unique<CallServer>(address, connection, admission);
}

Measurement measure_calls(const Address& address, const ConnectionOptions& connection, const Plan& plan) {
  const RpcClientOptions options{.messages = {.max_message_size = Plan::max_size},
                                 .connect = {.connection = connection}};
  std::optional<RpcClient> client;
  retry_while_refused(address, [&](Deadline deadline) { client.emplace(address, deadline, options); });
  check_answer(client->call(plan_method, plan.encode(), bench_patience));

  Measurement measurement;
  if (plan.is_latency()) {
    Caller caller(plan);
    measurement = time_latency(
        plan.duration, 2, [] {},
        [&] { caller.check(client->call(echo_method, caller.next_request(), bench_patience)); });
  } else {
    measurement = Pipeline(*client, plan).measure(plan.duration);
  }
  measurement.transport = client->endpoint()->transport();
  return measurement;
}

}  // namespace verbena::cli
