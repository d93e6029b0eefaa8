// Edits and posts one write over and over, through verbena and through libibverbs, for callgrind to count.

#include <infiniband/verbs.h>
#include <valgrind/callgrind.h>

#include <cstdio>
#include <exception>
#include <string>

#include "verbena/verbena.hpp"

namespace {

using namespace std::chrono_literals;

[[gnu::noinline]] bool post_through_verbena(verbena::PostSendMethod& method, std::uint64_t address,
                                            std::uint64_t count) {
  const auto request = method.work_request(0);
  for (std::uint64_t block = 0; block < count; ++block) {
    request.set_id(block);
    request.rdma().set_remote_address(address + block);
    if (!method.execute()) {
      return false;
    }
  }
  return true;
}

[[gnu::noinline]] bool post_through_c(ibv_qp* queue_pair, ibv_send_wr* request, std::uint64_t address,
                                      std::uint64_t count) {
  ibv_send_wr* refused = nullptr;
  for (std::uint64_t block = 0; block < count; ++block) {
    request->wr_id = block;
    request->wr.rdma.remote_addr = address + block;
    if (ibv_post_send(queue_pair, request, &refused) != 0) {
      return false;
    }
  }
  return true;
}

template <typename Body>
bool count_instructions(const char* name, Body body) {
  CALLGRIND_TOGGLE_COLLECT;
  const bool succeeded = body();
  CALLGRIND_TOGGLE_COLLECT;
  CALLGRIND_DUMP_STATS_AT(name);
  return succeeded;
}

bool measure(const char* host, std::uint32_t count) {
  verbena::EndpointGroup group({.transports = verbena::Transport::hardware});
  const auto listener = group.create_server_endpoint();
  listener->bind({host, 0});
  const auto client = group.create_endpoint();
  // A probe could meet the posts at their lock, which would count as their cost.
  client->start_connect(listener->local_address(), 60s,
                        {.connection = {.keepalive = 0ms}, .queue_sizes = {.sends = (2 * count) + 1}});
  const auto server = listener->accept(60s);
  if (!client->finish_connect(60s)) {
    return false;
  }
  const auto source = client->protection_domain().allocate(8);
  const auto place = server->protection_domain().allocate(count + 8, {.access = verbena::Access::all});

  auto method = client->prepare_post_send(verbena::write(source, place.remote()));
  method.execute().throw_if_failed();  // The first of each queueful takes the long way.
  ibv_sge element{.addr = source.address(), .length = 8, .lkey = source.local_key()};
  ibv_send_wr request{};
  request.sg_list = &element;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.wr.rdma.rkey = place.remote().key;
  ibv_qp* const queue_pair = client->queue_pair().native_handle();
  const std::uint64_t address = place.address();

  CALLGRIND_START_INSTRUMENTATION;
  const bool succeeded =
      count_instructions("verbena", [&] { return post_through_verbena(method, address, count); }) &&
      count_instructions("c", [&] { return post_through_c(queue_pair, &request, address, count); });
  CALLGRIND_STOP_INSTRUMENTATION;
  return succeeded;
}

}  // namespace

/// Takes an adapter's address, and the number of posts.
int main(int argc, char** argv) {
  try {
    return argc == 3 && measure(argv[1], static_cast<std::uint32_t>(std::stoul(argv[2]))) ? 0 : 1;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
    return 1;
  }
}
