// A program written for verbena 0.1: a client that connects by hand, and writes, reads and counts in a
// server's memory. It must build and run, unchanged, with every later release.
//
//   one_sided            serves one client, and first prints the address that it got
//   one_sided ADDRESS    is that client

#include <algorithm>
#include <array>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;
using verbena::Access;

namespace {

constexpr auto patience = 60s;
constexpr std::uint64_t word = sizeof(std::uint64_t);
constexpr std::uint64_t block = 64 * std::uint64_t{1024};
constexpr std::uint64_t blocks = 16;
constexpr std::uint64_t data_size = blocks * block;
constexpr std::uint32_t finished = 0x600d;

void require(bool holds, const char* claim) {
  if (!holds) {
    throw std::runtime_error(std::string("it is not so that ") + claim);
  }
}

bool counts_up(std::span<const std::uint64_t> words) {
  std::uint64_t next = 0;
  return std::ranges::all_of(words, [&](std::uint64_t value) { return value == next++; });
}

// Its memory holds the data, and then one word for atomics.
void serve() {
  verbena::EndpointGroup group;
  const verbena::Buffer memory = group.allocate(data_size + word, {.access = Access::all, .alignment = 4096});
  const auto listener = group.create_server_endpoint();
  listener->bind("127.0.0.1:0", {.set_up = [&](verbena::Endpoint& endpoint) {
                   endpoint.post_receive(verbena::receive()).throw_if_failed();
                   endpoint.set_private_data(endpoint.remote(memory).encode());
                 }});
  std::cout << listener->local_address() << '\n' << std::flush;

  const auto client = listener->accept(patience);
  const verbena::WorkCompletion notice = client->wait_for_completion(patience).throw_if_failed();
  require(notice.opcode() == verbena::Opcode::receive_write_immediate && notice.immediate() == finished,
          "the client says when it has finished");
  require(counts_up(memory.as<std::uint64_t>().first(data_size / word)), "the data arrived");
  require(memory.as<std::uint64_t>().back() == 7, "the atomics arrived");
  client->post_send(verbena::send({})).throw_if_failed();
  require(client->wait_for_disconnect(patience), "the client leaves");
}

class Client {
 public:
  explicit Client(const verbena::Address& address) {
    id_.resolve_address(address, patience);
    await(verbena::EventType::address_resolved);
    id_.resolve_route();
    await(verbena::EventType::route_resolved);

    domain_ = verbena::ProtectionDomain(id_.device());
    const verbena::QueueSizes sizes{.sends = 32, .receives = 1};
    const verbena::QueuePairLimits fitted = verbena::fit_queue_sizes(id_.device(), sizes);
    completions_ = verbena::CompletionQueue(id_.device(), {.capacity = fitted.sends + fitted.receives});
    queue_ = id_.create_queue_pair(domain_, {.send_completions = completions_, .sizes = sizes});
    id_.connect(patience);
    const verbena::ConnectionEvent established = await(verbena::EventType::established);
    remote_ = verbena::RemoteBuffer::decode(established.private_data.bytes());
    require(remote_.length == data_size + word, "the server describes its memory");
    require(queue_.state() == verbena::QueuePairState::ready, "the queue pair is ready");
  }

  // From memory of the program's own, with one prepared request.
  void write_data() {
    std::vector<std::uint64_t> words(data_size / word);
    std::iota(words.begin(), words.end(), 0);
    const verbena::MemoryRegion source =
        domain_.register_memory(std::as_writable_bytes(std::span(words)), {.access = Access::none});
    verbena::PostSendMethod write = queue_.prepare_post_send(verbena::write(source.slice(0, block), remote_));
    const verbena::StatefulWorkRequest request = write.work_request(0);
    for (std::uint64_t index = 0; index < blocks; ++index) {
      request.set_id(index);
      request.set_flags(index + 1 == blocks ? verbena::SendFlags::signaled : verbena::SendFlags::none);
      request.sge(0).set(source.slice(index * block, block));
      request.rdma().set(remote_.slice(index * block, block));
      require(write.execute().accepted() == 1 && write.is_success(), "each write is queued");
    }
    require(complete().id() == blocks - 1, "only the signaled write is reported");
    write.free();
    require(write.execute() == verbena::Errc::freed, "a freed method does not run");
    source.deregister();
  }

  // As a chain, whose first request scatters.
  void read_data() {
    const verbena::MemoryRegion copy = domain_.allocate(data_size);
    const std::uint64_t rest = data_size - block;
    queue_
        .post_send({verbena::read({copy.slice(0, word), copy.slice(word, block - word)}, remote_),
                    verbena::read(copy.slice(block, rest), remote_.slice(block, rest)).signaled()})
        .throw_if_failed();
    require(complete().opcode() == verbena::Opcode::read, "the read is reported");
    require(counts_up(copy.as<std::uint64_t>()), "what was written is read back");
  }

  void count() {
    require(id_.capabilities().atomics && id_.capabilities().immediate_data, "a verbena peer offers both");
    const verbena::Buffer old = verbena::Buffer::allocate(domain_, word);
    const verbena::RemoteBuffer counter = remote_.slice(data_size, word);
    queue_
        .post_send({verbena::fetch_add(old, counter, 5),
                    verbena::compare_swap(old, counter, 5, 7).fenced().signaled()})
        .throw_if_failed();
    require(complete().opcode() == verbena::Opcode::compare_swap, "the swap is reported");
    require(old.as<std::uint64_t>()[0] == 5, "the swap saw the addition");
  }

  void finish() {
    queue_.post_receive(verbena::receive()).throw_if_failed();
    queue_.post_send(verbena::write({}, remote_).with_immediate(finished)).throw_if_failed();
    require(complete().is_receive(), "the server confirms");
    verbena::PollCqMethod poll = completions_.prepare_poll(4);
    require(poll.execute().throw_if_failed() == 0 && poll.completions().empty(), "nothing else completed");
    id_.disconnect();
    await(verbena::EventType::disconnected);
    std::cout << to_string(id_.transport().value()) << '\n';
    id_.close().throw_if_failed();
  }

 private:
  verbena::ConnectionEvent await(verbena::EventType type) {
    verbena::ConnectionEvent event = events_.get_event(patience).value();
    if (event.error) {
      throw verbena::Error(*event.error);
    }
    require(event.type == type && event.id == id_, "the events come in order");
    return event;
  }

  verbena::WorkCompletion complete() {
    std::array<verbena::WorkCompletion, 1> done;
    completions_.wait(done, patience, verbena::WaitMode::sleep).throw_if_failed();
    done[0].throw_if_failed();
    require(done[0].queue_pair_number() == queue_.number(), "the completion names its queue pair");
    return done[0];
  }

  verbena::EventChannel events_ = verbena::EventChannel::create();
  verbena::ConnectionId id_{events_};
  verbena::ProtectionDomain domain_;
  verbena::CompletionQueue completions_;
  verbena::QueuePair queue_;
  verbena::RemoteBuffer remote_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) {
    serve();
    return 0;
  }
  Client client(argv[1]);
  client.write_data();
  client.read_data();
  client.count();
  client.finish();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
