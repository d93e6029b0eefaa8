// Times gRPC's unary calls over a Unix socket: verbena_grpc lat|rate SIZE SECONDS CPU CPU.
//
// It counts as `verbena bench rpc-lat` and `rpc-rate` do. Both sides use the generic asynchronous API, with
// one completion queue on one thread and no serialisation, so gRPC does no more work than verbena does.

#include <fmt/format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/timing.hpp"
#include "partner.hpp"
#include "text.hpp"

namespace verbena::floors {
namespace {

constexpr std::size_t most_under_way = 32;

/// The server's side of one call after another. It is its own tag in the completion queue.
class Echo {
 public:
  Echo(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {
    await_call();
  }

  void proceed() {
    if (stage_ == Stage::awaited) {
      stage_ = Stage::reading;
      call_->stream.Read(&bytes_, this);
    } else if (stage_ == Stage::reading) {
      stage_ = Stage::replying;
      call_->stream.WriteAndFinish(bytes_, {}, grpc::Status::OK, this);
    } else {
      await_call();
    }
  }

 private:
  enum class Stage { awaited, reading, replying };
  struct Call {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
  };

  void await_call() {
    stage_ = Stage::awaited;
    call_ = std::make_unique<Call>();
    service_.RequestCall(&call_->context, &call_->stream, &queue_, &queue_, this);
  }

  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  Stage stage_ = Stage::awaited;
  std::unique_ptr<Call> call_;
  grpc::ByteBuffer bytes_;
};

void serve(const std::string& address) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials()).RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (!server) {
    throw std::runtime_error("gRPC cannot listen on " + address);
  }
  std::deque<Echo> echoes;
  while (echoes.size() < 2 * most_under_way) {
    echoes.emplace_back(service, *queue);
  }
  void* tag = nullptr;
  for (bool is_good = false; queue->Next(&tag, &is_good);) {
    static_cast<Echo*>(tag)->proceed();
  }
}

/// Keeps a number of calls under way.
class Caller {
 public:
  Caller(const std::string& address, std::size_t size, std::size_t under_way)
      : stub_(connect(address)), payload_(std::string(size, 'x')), calls_(under_way) {
    for (std::unique_ptr<Call>& call : calls_) {
      start(call);
    }
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() {
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool is_good = false; queue_.Next(&tag, &is_good);) {
    }
  }

  /// Waits for a reply, and starts the next call.
  void step() {
    void* tag = nullptr;
    bool is_good = false;
    queue_.Next(&tag, &is_good);
    auto& call = *static_cast<std::unique_ptr<Call>*>(tag);
    if (!call->status.ok() || call->reply.Length() != payload_.size()) {
      throw std::runtime_error("a call failed: " + call->status.error_message());
    }
    start(call);
  }

 private:
  struct Call {
    grpc::ClientContext context{};
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader{};
    grpc::ByteBuffer reply{};
    grpc::Status status{};
  };

  static std::shared_ptr<grpc::Channel> connect(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);  // The server may still be starting.
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    auto channel = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
    if (!channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::seconds(30))) {
      throw std::runtime_error("gRPC cannot connect to " + address);
    }
    return channel;
  }

  void start(std::unique_ptr<Call>& call) {
    call = std::make_unique<Call>();
    call->reader =
        stub_.PrepareUnaryCall(&call->context, "/bench/echo", grpc::ByteBuffer(&payload_, 1), &queue_);
    call->reader->StartCall();
    call->reader->Finish(&call->reply, &call->status, &call);
  }

  grpc::GenericStub stub_;
  grpc::Slice payload_;
  grpc::CompletionQueue queue_;
  std::vector<std::unique_ptr<Call>> calls_;
};

void measure(const std::vector<std::string>& words) {
  if (words.size() != 5 || (words[0] != "lat" && words[0] != "rate")) {
    throw std::invalid_argument("give lat|rate SIZE SECONDS CPU CPU");
  }
  const bool is_latency = words[0] == "lat";
  const std::string address = fmt::format("unix-abstract:verbena-grpc-{}", ::getpid());
  const Partner server(std::stoul(words[4]), [&] { serve(address); });
  pin_to(std::stoul(words[3]));
  Caller caller(address, cli::parse_size(words[1], 1, 1U << 20U), is_latency ? 1 : most_under_way);
  // A latency is that of one direction, so a call counts twice.
  const cli::Measurement measurement =
      cli::time_throughput(cli::parse_seconds(words[2]), is_latency ? 2 : 1, [&] { caller.step(); }, [] {});
  fmt::print("{{\"messages_per_second\":{}}}\n", measurement.messages_per_second());
}

}  // namespace
}  // namespace verbena::floors

int main(int argc, char** argv) try {
  verbena::floors::measure({argv + 1, argv + argc});
} catch (const std::exception& error) {
  fmt::print(stderr, "verbena_grpc: {}\n", error.what());
  return 1;
}
