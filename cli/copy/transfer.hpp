#pragma once

#include <chrono>
#include <string>

#include "copy/files.hpp"
#include "verbena/base/address.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::cli::copy {

struct TransferOptions {
  Address address;
  ConnectionOptions connection;
  std::chrono::milliseconds timeout;  ///< How long the peer may be silent once the transfer has begun.
};

/// Returns, with a line for the user, once the receiver has stored all of `file`.
std::string send_file(const InputFile& file, const TransferOptions& options);

/// Waits for one sender, and returns, with a line for the user, once `file` is complete.
std::string receive_file(OutputFile& file, const TransferOptions& options);

}  // namespace verbena::cli::copy
