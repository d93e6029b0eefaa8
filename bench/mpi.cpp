// Times one pattern of MPI's between two ranks: verbena_mpi PATTERN SIZE SECONDS CPU CPU.

#include <fmt/format.h>
#include <mpi.h>

#include <string>
#include <vector>

#include "partner.hpp"

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const std::vector<std::string> words(argv + 1, argv + argc);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  verbena::floors::pin_to(std::stoul(words.at(rank == 0 ? 3 : 4)));
  const bool is_ping_pong = words.at(0) == "ping-pong";
  const int size = std::stoi(words.at(1));
  std::vector<char> out(2 * static_cast<std::size_t>(size));
  std::vector<char> in(out.size());

  constexpr int rounds = 200;
  const auto run_block = [&] {
    for (int round = 0; round < rounds; ++round) {
      if (!is_ping_pong) {
        MPI_Alltoall(out.data(), size, MPI_CHAR, in.data(), size, MPI_CHAR, MPI_COMM_WORLD);
      } else if (round % 2 == rank) {
        MPI_Send(out.data(), size, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(in.data(), size, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
    }
  };
  run_block();  // The ranks connect in this one.
  const double start = MPI_Wtime();
  double blocks = 0;
  for (int goes_on = 1; goes_on != 0; ++blocks) {
    run_block();
    goes_on = MPI_Wtime() - start < std::stod(words.at(2)) ? 1 : 0;
    MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  if (rank == 0) {
    fmt::print("{{\"messages_per_second\":{}}}\n", blocks * rounds / (MPI_Wtime() - start));
  }
  return MPI_Finalize();
} catch (const std::exception& error) {
  fmt::print(stderr, "verbena_mpi: {}\n", error.what());
  return 1;
}
