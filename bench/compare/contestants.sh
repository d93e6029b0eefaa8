# shellcheck shell=bash disable=SC2154  # The settings are those of scripts/compare.
# The programs that scripts/compare runs. A contestant is a line of words, such as "floor memcpy".
#
# Each run_KIND sets `rate` to messages a second, at `size` bytes, for about `seconds`. A ping-pong counts both
# directions, so that one over its rate is half a round trip.

server_pid=
declare -A known_rates=()

measure() {
  local words
  read -ra words <<<"$1"
  rate=
  "run_${words[0]}" "${words[@]:1}" || return
  [[ $rate =~ ^[0-9.e+]*[1-9][0-9.e+]*$ ]] || return
  known_rates["$size $1"]=$rate
}

is_installed() {
  local words
  read -ra words <<<"$1"
  case ${words[0]} in
    ucx) ((words[1] < ${#ucx_programs[@]})) ;;
    libfabric) command -v "$fi_pingpong" >/dev/null ;;
    grpc) [[ -x $build/bin/verbena_grpc ]] ;;
    redis) command -v micromamba >/dev/null ;;
    iperf3 | sockperf) command -v "${words[0]}" >/dev/null ;;
  esac
}

label() {
  local words
  read -ra words <<<"$1"
  case ${words[0]} in
    ucx) echo "UCX ${ucx_versions[words[1]]} ${words[3]} (${words[2]})" ;;
    floor) echo "${words[1]} floor" ;;
    verbena) echo "verbena ${words[2]}" ;;
    at) echo "$(label "${words[*]:2}") at ${words[1]} B" ;;
    mpi) echo "Open MPI's own shared memory" ;;
    grpc) echo "gRPC on a Unix socket" ;;
    redis) echo "Redis on ${words[1]}" ;;
    servers) echo "${words[2]} ${words[3]}" ;;
    *) echo "$1" ;;
  esac
}

# Fields of opponents: each prints contestants, one to a line.

ucx_field() {
  local index transports test
  for index in "${!ucx_programs[@]}"; do
    for transports in $1; do
      for test in "${@:2}"; do echo "ucx $index $transports $test"; done
    done
  done
}
shm_ucx() { ucx_field 'posix,self sm,self' "$@"; }
tcp_ucx() { ucx_field tcp "$@"; }
shm_latency_peers() { shm_ucx tag_lat ucp_am_lat && echo libfabric shm rdm; }
shm_rate_peers() { shm_ucx tag_bw ucp_am_bw; }
# Without ucp_am_bw, which leaves a message in UCX's own buffer.
shm_bulk_peers() { shm_ucx tag_bw && echo libfabric shm rdm; }
tcp_latency_peers() { tcp_ucx tag_lat ucp_am_lat && echo libfabric tcp msg; }
tcp_bulk_peers() { tcp_ucx tag_bw ucp_put_bw && echo libfabric tcp msg && echo iperf3; }

# How many messages take about `seconds`, for the programs that count instead of timing.
iterations() {
  awk -v rate="${known_rates["$size $1"]:-0}" -v seconds="$seconds" -v size="$size" -v name="$1" 'BEGIN {
    if (rate == 0) rate = 0.25 / ((name ~ /tcp|iperf/ ? 8e-6 : 2e-7) + size / 4e9)
    printf "%d", 20 + rate * seconds / (name ~ /_lat|libfabric/ ? 2 : 1)
  }'
}

choose_port() {
  port=$((20000 + RANDOM % 10000))
  if [[ -n $(ss -Htan "sport = :$port") ]]; then choose_port; fi
}

# Returns once that very process listens on `port`, so that no client can reach a stranger. An rsocket listens on a
# Unix socket whose name holds the address.
start_server() {
  taskset -c "$server_cpu" "$@" >>"$log" 2>&1 &
  server_pid=$!
  local limit=$((SECONDS + 10))
  until [[ $(ss -Hltnp "sport = :$port" && ss -Hlxp "src @verbena/*:$port") == *"pid=$server_pid,"* ]]; do
    if ((SECONDS > limit)) || ! kill -0 "$server_pid" 2>/dev/null; then
      stop_server
      return 1
    fi
    sleep 0.005
  done
}

stop_server() {
  if [[ -z $server_pid ]]; then return; fi
  kill "$server_pid" 2>/dev/null || true
  wait "$server_pid" || true
  server_pid=
}

bounded() {
  local whole_seconds=0${seconds%.*}
  timeout --foreground --verbose $((8 + 10 * 10#$whole_seconds)) "$@" 2>>"$log"
}

# Sets `output`. The server gets a moment to end by itself, and so to remove its shared memory.
run_client() {
  local status=0 tries
  output=$(bounded taskset -c "$client_cpu" "$@") || status=$?
  for ((tries = 0; tries < 40; ++tries)); do
    kill -0 "$server_pid" 2>/dev/null || break
    sleep 0.005
  done
  stop_server
  return "$status"
}

read_json_rate() {
  output=$(bounded "$@") || return
  [[ $output =~ \"messages_per_second\":([0-9.e+]+) ]] && rate=${BASH_REMATCH[1]}
}

run_verbena() {
  read_json_rate "$build/bin/verbena" bench "${@:2}" --transport "$1" --size "$size" --seconds "$seconds" \
    --cpus "$client_cpu,$server_cpu" --json
}

run_floor() {
  read_json_rate "$build/bin/verbena_floor" "$1" "$size" "$seconds" "$client_cpu" "$server_cpu"
}

run_servers() {
  read_json_rate "$build/bin/verbena_servers" "$@" "$size" "$seconds" "$client_cpu" "$server_cpu"
}

run_grpc() {
  read_json_rate "$build/bin/verbena_grpc" "$1" "$size" "$seconds" "$client_cpu" "$server_cpu"
}

# Another contestant, at a size of its own.
run_at() { size=$1 "run_$2" "${@:3}"; }

run_ucx() {
  local count program
  count=$(iterations "ucx $*")
  program=(env UCX_TLS="$2" UCX_NET_DEVICES=lo)
  # The default way to hook mmap costs 1.22 some 0.4 s at each start. The other way makes 1.13 hang.
  if printf '%s\n' 1.22 "${ucx_versions[$1]}" | sort --version-sort --check=quiet; then
    program+=(UCX_MEM_MMAP_HOOK_MODE=reloc)
  fi
  program+=("${ucx_programs[$1]}")
  choose_port
  start_server "${program[@]}" -p "$port" -c "$server_cpu" || return
  run_client "${program[@]}" 127.0.0.1 -p "$port" -c "$client_cpu" -t "$3" -s "$size" \
    -n "$count" -w $((count / 5)) -f -v || return
  rate=$(awk -F, '/^ *[0-9]+,/ {rate = $NF} END {print rate}' <<<"$output")
}

# A program of the perftest package, under `verbena run`. Like the others it is timed warm: MALLOC_PERTURB_ has
# it touch its array of time stamps beforehand, which otherwise costs a page fault in every 512 rounds.
run_perftest() {
  local program
  choose_port
  program=(env MALLOC_PERTURB_=1 "$build/bin/verbena" run -- "$@" -F -p "$port" -s "$size"
    -n "$(iterations "perftest $*")")
  if [[ $1 == ib_write_bw ]] && ((size > 8192)); then program+=(--perform_warm_up); fi  # Below that, it hangs.
  start_server "${program[@]}" || return
  run_client "${program[@]}" 127.0.0.1 || return
  rate=$(awk -v size="$size" -v test="$1" '$1 == size {print test ~ /_lat/ ? 1e6 / $6 : $5 * 1e6}' <<<"$output")
}

# Open MPI, over one of UCX's transports under `verbena run`, or over its `own` shared memory.
run_mpi() {
  local program=(mpirun --allow-run-as-root --oversubscribe -np 2 --bind-to none --mca oob_tcp_if_include lo)
  if [[ $2 == own ]]; then
    program+=(--mca pml ob1 --mca btl 'self,vader')
  else
    program=("$build/bin/verbena" run -q -- "${program[@]}" -x "UCX_TLS=$2,self" --mca btl self --mca pml ucx
      --mca pml_ucx_tls any --mca pml_ucx_devices any)
  fi
  read_json_rate "${program[@]}" "$build/bin/verbena_mpi" "$1" "$size" "$seconds" "$client_cpu" "$server_cpu"
}

run_libfabric() {
  local program
  program=(env FI_TCP_IFACE=lo "$fi_pingpong" -p "$1" -e "$2" -S "$size" -I "$(iterations "libfabric $*")")
  choose_port
  start_server "${program[@]}" -B "$port" || return
  run_client "${program[@]}" -P "$port" 127.0.0.1 || return
  rate=$(awk 'END {if ($7 > 0) print 1e6 / $7}' <<<"$output")
}

run_iperf3() {
  choose_port
  start_server iperf3 --server --one-off --bind 127.0.0.1 --port "$port" || return
  run_client iperf3 --client 127.0.0.1 --port "$port" --length "$size" --blockcount "$(iterations iperf3)" \
    --json || return
  rate=$(jq ".end.sum_received.bits_per_second / 8 / $size" <<<"$output")
}

# run_redis rsockets|tcp CLIENTS: GET, with redis-benchmark. The rsockets are librspreload's, under `verbena run`.
run_redis() {
  local prefix carrier=() count client
  prefix=$("$root/scripts/fetch-redis" 2>>"$log") || return
  if [[ $1 == rsockets ]]; then
    carrier=(env LD_PRELOAD="$prefix/lib/rsocket/librspreload.so" "$build/bin/verbena" run --)
  fi
  # Its clock counts milliseconds, and also runs while the clients connect, so a run lasts at least half a second.
  count=$(awk -v rate="${known_rates["$size redis $*"]:-40000}" -v seconds="$seconds" \
    'BEGIN {printf "%d", rate * (seconds < 0.5 ? 0.5 : seconds)}')
  choose_port
  client=("${carrier[@]}" "$prefix/bin/redis-benchmark" -p "$port" -d "$size" --csv)
  start_server "${carrier[@]}" "$prefix/bin/redis-server" --bind 127.0.0.1 --port "$port" --save '' \
    --dir "$scratch" || return
  bounded "${client[@]}" -t set -n 1 -c 1 >>"$log" || { stop_server && return 1; }
  run_client "${client[@]}" -t get -n "$count" -c "$2" || return
  rate=$(awk -F'"' '$2 == "GET" {print $4}' <<<"$output")
}

# Blocking kernel TCP. One run takes over three seconds, whatever it is asked for.
run_sockperf() {
  choose_port
  start_server sockperf server --tcp -i 127.0.0.1 -p "$port" || return
  run_client sockperf ping-pong --tcp -i 127.0.0.1 -p "$port" -m "$size" -t 1 || return
  rate=$(awk '/Summary: Latency is/ {print 1e6 / $5}' <<<"$output")
}
