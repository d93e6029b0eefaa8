# shellcheck shell=bash
# For the guest's scripts: runs a server and its client, each pair on a port of its own, from $port up.
# Waits have no deadline but that of the script's entry in tests/guest.list.

port=${port:?}
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT

# siw is listed as listening before its socket is, so there the socket counts.
is_listening() {
  [[ -n $(ss -Hltn "sport = :$port") || -n $(rdma resource show cm_id link rxe0/1 state LISTEN src-port "$port") ]]
}

# Starts the server "$@" as $server, and returns once it listens on $port.
serve() {
  "$@" &
  server=$!
  until sleep 0.1 && is_listening; do
    kill -0 "$server"
  done
}

# Fails if the server does.
finish() {
  wait "$server"
  port=$((port + 1))
}

stock_rping() {
  exec stdbuf --output=L rping -v "$@" >"$work/pings"
}

# finish_rping PID ROUNDS. It exits while its own threads still run, which can spoil its status. So it is judged
# by the pings that it has checked and printed, which it does before its peer can finish.
finish_rping() {
  kill "$1" 2>/dev/null || true
  wait "$1" || true
  (($(grep -c 'rdma-ping-[0-9]' "$work/pings") == $2)) || { echo "rping did not see $2 pings"; return 1; }
}

# ping_both_ways HOST SIZE [VERBENA_OPTION...]: verbena against stock rping, as client and as server.
ping_both_ways() {
  local rounds=3 client
  local common=(-a "$1" -S "$2" -C "$rounds")

  echo "verbena pings rping: $*"
  serve stock_rping -s -p "$port" "${common[@]}"
  verbena ping -c -p "$port" -V "${common[@]}" "${@:3}"
  finish_rping "$server" "$rounds"
  port=$((port + 1))

  echo "rping pings verbena: $*"
  serve verbena ping -s -p "$port" "${common[@]}" "${@:3}"
  stock_rping -c -p "$port" -V "${common[@]}" &
  client=$!
  finish
  finish_rping "$client" "$rounds"
}
