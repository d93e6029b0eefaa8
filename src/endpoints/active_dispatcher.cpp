#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/scope_exit.hpp"
#include "endpoints/completion_worker.hpp"
#include "endpoints/endpoint_core.hpp"

namespace verbena::detail {

/// Used only in the group's loop, so it needs no lock.
class WorkerPool {
 public:
  explicit WorkerPool(const GroupOptions& options) : reporter(options.on_error) {}

  const Reporter reporter;
  std::deque<CompletionWorker> workers;
  std::unordered_map<const Endpoint*, std::shared_ptr<CompletionWorker::Member>> members;
  void (*run_hook)(Endpoint&, EventType) noexcept = nullptr;
};

ActiveDispatcher::ActiveDispatcher(const ActiveGroupOptions& options, const Tools& tools)
    : pool_(base::make_owned<WorkerPool>(options.group)) {
  if (options.threads == 0 || options.queue_capacity == 0) {
    throw Error(Errc::invalid_argument, "create an active group", "threads or queue_capacity is 0");
  }
  pool_->run_hook = tools.run_hook;
  if (options.group.threadless) {
    pool_->workers.emplace_back(options, tools);
    return;
  }
  base::ScopeExit undo([this] { finish(); });  // The group will wait for the threads that did start.
  for (std::uint32_t index = 0; index < options.threads; ++index) {
    CompletionWorker& worker = pool_->workers.emplace_back(options, tools);
    std::vector<unsigned> cpus;
    if (!options.cpus.empty()) {
      cpus.push_back(options.cpus[index % options.cpus.size()]);
    }
    tools.start_thread(fmt::format("verbena-cq-{}", index), [pool = pool_, &worker] { worker.run(); }, cpus);
  }
  undo.dismiss();
}

CompletionQueue ActiveDispatcher::reserve(Endpoint& endpoint, const Device& device,
                                          std::uint32_t capacity) const {
  CompletionWorker& worker = *std::ranges::min_element(
      pool_->workers, {}, [](CompletionWorker& each) { return each.queues().load(); });
  const auto member = std::make_shared<CompletionWorker::Member>();
  member->worker = &worker;
  member->endpoint = std::static_pointer_cast<ActiveEndpoint>(endpoint.shared_from_this());
  member->protocol = EndpointCore::of(endpoint).protocol();
  if (const auto earlier = std::exchange(pool_->members[&endpoint], member)) {
    earlier->worker->withdraw(earlier);
  }
  EndpointCore::of(endpoint).set_worker(std::shared_ptr<CompletionWorker>(pool_, &worker));
  member->reservation = worker.queues().reserve(device, capacity, 0);
  return member->reservation.account->queue;
}

QueuePair ActiveDispatcher::attach(Endpoint& endpoint, const ConnectionId& id, const ProtectionDomain& domain,
                                   QueuePairOptions options) const {
  const std::shared_ptr<CompletionWorker::Member> member = pool_->members.at(&endpoint);
  WorkerQueues& queues = member->worker->queues();
  const SharedReceiveQueue& shared = options.shared_receives;

  // Only now are the sizes final, and a subclass may have changed them.
  const QueuePairLimits asked = fit_queue_sizes(id.device(), options.sizes);
  queues.release(member->reservation);
  member->reservation = queues.reserve(id.device(), asked.sends + (shared ? 0 : asked.receives),
                                       shared ? shared.limits().receives : 0);
  options.send_completions = member->reservation.account->queue;
  options.receive_completions = {};

  QueuePair queue_pair = id.create_queue_pair(domain, options);
  queues.enlarge(member->reservation, queue_pair.limits().sends + queue_pair.limits().receives);
  member->worker->attach(member, queue_pair.number());
  return queue_pair;
}

void ActiveDispatcher::dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event) const {
  const auto found = pool_->members.find(endpoint.get());
  if (found == pool_->members.end()) {  // It failed before it had queues, so this is its only callback.
    endpoint->close();
    EndpointCore::of(*endpoint).tasks().finish(pool_->reporter);
    pool_->run_hook(*endpoint, event);
    return;
  }
  const std::shared_ptr<CompletionWorker::Member> member = found->second;
  if (event == EventType::disconnected || event == EventType::connect_error) {
    pool_->members.erase(found);
  }
  member->worker->post_event(member, event);
}

std::size_t ActiveDispatcher::progress() const {
  return std::shared_ptr(pool_)->workers.front().progress();  // A callback may destroy the group.
}

void ActiveDispatcher::finish() const noexcept {
  for (CompletionWorker& worker : pool_->workers) {
    worker.finish();
  }
}

}  // namespace verbena::detail
