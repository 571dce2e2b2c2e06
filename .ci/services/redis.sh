# Redis, for the tests of passing by reference.
command -v redis-server >/dev/null || {
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends redis-server
}
redis_port=$(python -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])')
redis-server --bind 127.0.0.1 --port "$redis_port" --save '' --dir "$WORK" >"$WORK/redis.log" &
PIDS+=($!)
for _ in $(seq 100); do
    grep -qs 'Ready to accept' "$WORK/redis.log" && break
    sleep 0.1
done
redis-cli -h 127.0.0.1 -p "$redis_port" ping >/dev/null
export NC2ZARR_TEST_REDIS=redis://127.0.0.1:$redis_port
