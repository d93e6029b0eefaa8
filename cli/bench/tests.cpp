#include <array>

#include "bench/message_tests.hpp"
#include "bench/rpc_tests.hpp"
#include "bench/stream_tests.hpp"
#include "bench/test.hpp"
#include "bench/verbs_tests.hpp"

namespace verbena::cli {
namespace {

constexpr Takes any_verb = Takes::memory | Takes::idle_connections;
constexpr Takes one_by_one = any_verb | Takes::size;
constexpr Takes streamed = one_by_one | Takes::chain;

constexpr std::array test_table{
    BenchTest{"send-lat", "Ping-pong of sends", one_by_one, listen_for_verbs, measure_verbs},
    BenchTest{"send-bw", "Stream of sends", streamed | Takes::rewrite, listen_for_verbs, measure_verbs},
    BenchTest{"write-lat", "Ping-pong of writes", one_by_one, listen_for_verbs, measure_verbs},
    BenchTest{"write-poll-lat", "Ping-pong of writes, seen by spinning on memory", one_by_one,
              listen_for_verbs, measure_verbs},
    BenchTest{"write-bw", "Stream of writes", streamed | Takes::rewrite, listen_for_verbs, measure_verbs},
    BenchTest{"read-lat", "One read at a time", one_by_one, listen_for_verbs, measure_verbs},
    BenchTest{"read-after-rpc", "A read of a target that has just answered, and left", one_by_one,
              listen_for_verbs, measure_verbs},
    BenchTest{"read-idle-lat", "A read of a target that makes no call", one_by_one, listen_for_verbs,
              measure_verbs},
    BenchTest{"read-bw", "Stream of reads", streamed, listen_for_verbs, measure_verbs},
    BenchTest{"atomic-lat", "One fetch-and-add at a time", any_verb, listen_for_verbs, measure_verbs},
    BenchTest{"stream-lat", "Ping-pong over a socket", Takes::size, listen_for_socket_tests, measure_sockets},
    BenchTest{"stream-bw", "Stream over a socket", Takes::size | Takes::rewrite, listen_for_socket_tests,
              measure_sockets},
    BenchTest{"message-lat", "Ping-pong on a message channel", Takes::size, listen_for_messages,
              measure_messages},
    BenchTest{"message-bw", "Stream on a message channel", Takes::size | Takes::rewrite, listen_for_messages,
              measure_messages},
    BenchTest{"rpc-lat", "One remote call at a time", Takes::size, listen_for_calls, measure_calls},
    BenchTest{"rpc-rate", "32 remote calls at a time", Takes::size, listen_for_calls, measure_calls},
};

}  // namespace

std::span<const BenchTest> bench_tests() { return test_table; }

}  // namespace verbena::cli
