// Every rank exchanges messages of many sizes with every other, and checks each word. It prints how many
// bytes all have checked. Each buffer is freed after one use, so a registration cache keeps regions whose
// memory is gone.

#include <mpi.h>

#include <cstdint>
#include <iostream>
#include <vector>

namespace {

std::vector<std::uint32_t> message(int from, int to, int words) {
  std::vector<std::uint32_t> all(static_cast<std::size_t>(words));
  auto state = static_cast<std::uint32_t>((from * 1000003) + (to * 1009) + words);
  for (std::uint32_t& word : all) {
    word = state = (state * 1664525U) + 1013904223U;
  }
  return all;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::uint64_t checked = 0;
  for (int words = 1; words < 1'000'000; words = (words * 3) + 1) {
    for (int distance = 1; distance < ranks; ++distance) {
      const int to = (rank + distance) % ranks;
      const int from = (rank + ranks - distance) % ranks;
      const std::vector<std::uint32_t> sent = message(rank, to, words);
      std::vector<std::uint32_t> received(sent.size());
      MPI_Sendrecv(sent.data(), words, MPI_UINT32_T, to, 0, received.data(), words, MPI_UINT32_T, from, 0,
                   MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (received != message(from, rank, words)) {
        MPI_Abort(MPI_COMM_WORLD, 1);
      }
      checked += received.size() * sizeof(std::uint32_t);
    }
  }
  std::uint64_t total = 0;
  MPI_Reduce(&checked, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) {
    std::cout << total << " bytes were checked\n";
  }
  return MPI_Finalize();
}
