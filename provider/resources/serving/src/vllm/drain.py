import sys
import time
import urllib.request

pause, limit, port = map(int, sys.argv[1:])
gauges = (b"vllm:num_requests_running", b"vllm:num_requests_waiting")
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
time.sleep(pause)
for _ in range(limit):
    lines = (
        opener.open(f"http://localhost:{port}/metrics", timeout=5).read().splitlines()
    )
    if not any(float(line.split()[-1]) for line in lines if line.startswith(gauges)):
        break
    time.sleep(1)
