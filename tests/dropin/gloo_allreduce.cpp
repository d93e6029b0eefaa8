// One rank of a Gloo allreduce over libibverbs: gloo_allreduce RANK SIZE FOLDER. The ranks meet in that
// folder.

#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

int main(int count, char** values) {
  const std::vector<std::string> arguments(values, values + count);
  const int rank = std::stoi(arguments.at(1));
  const int size = std::stoi(arguments.at(2));
  auto device = gloo::transport::ibverbs::CreateDevice({.name = "verbena0", .port = 1, .index = 0});
  gloo::rendezvous::FileStore store(arguments.at(3));
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
  context->connectFullMesh(store, device);

  constexpr int length = 50'000;
  std::vector<int> numbers(length);
  gloo::BarrierAllToAll barrier(context);
  gloo::AllreduceRingChunked<int> allreduce(context, {numbers.data()}, length);
  for (int round = 1; round <= 10; ++round) {
    std::ranges::fill(numbers, round * (rank + 1));
    allreduce.run();
    if (std::ranges::count(numbers, round * size * (size + 1) / 2) != length) {
      std::cerr << "rank " << rank << " has a wrong sum in round " << round << '\n';
      return 1;
    }
  }
  barrier.run();
}
