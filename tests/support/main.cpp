#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/delays.hpp"
#include "support/peer.hpp"
#include "support/resources.hpp"

int main(int argc, char** argv) {
  verbena::test::prepare_to_measure_memory();
  verbena::test::start_random_delays();
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.size() >= 3 && arguments[1] == verbena::test::peer_flag) {
    return verbena::test::run_peer(arguments[2], {arguments.begin() + 3, arguments.end()});
  }
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
