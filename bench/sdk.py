"""The official Python SDK's side of the benchmark. It takes the same job as the Go side, and prints the same measurement."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from deepseek_harness import DeepSeekHarness


def main(encoded_job: str) -> None:
    job = json.loads(encoded_job)
    launch = job["Launch"]
    env = dict(pair.split("=", 1) for pair in launch["AddEnv"])
    harness = DeepSeekHarness(
        dsh_bin=launch["Command"], dsh_home=launch["StateDir"], cwd=job["Workspace"], env=env, model="deepseek-flash"
    )

    def run(number: int) -> None:
        answer = harness.run(str(number)).final_response
        if answer != job["Answer"] + str(number):
            raise ValueError(f"run {number} got {answer!r}")

    with harness, ThreadPoolExecutor(job["Parallel"]) as pool:
        cpu_before, began = time.process_time(), time.monotonic()
        list(pool.map(run, range(job["Runs"])))
        print(json.dumps({"CPU": time.process_time() - cpu_before, "Wall": time.monotonic() - began}))


if __name__ == "__main__":
    main(sys.argv[1])
