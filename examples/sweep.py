"""A sweep over learning rates on a pool of workers, from Python.

skytui jobs pool apply -p sweep examples/spirals/pool.yaml
python examples/sweep.py sweep
skytui jobs pool down sweep
"""

import argparse
import asyncio
import json
from pathlib import Path

import skytui


async def trial(client: skytui.AsyncClient, pool: str, rate: float, epochs: int) -> float:
    """Returns the accuracy. The job runs in the pool's workdir, which has train.py."""
    result = f"rate-{rate}.json"
    task = skytui.Task.from_command(f"python3 train.py --epochs {epochs} --rate {rate} --result {result}", name="sweep")
    job = await client.wait(await client.launch_managed(task, pool=pool, outputs=[result]))
    if job.status != skytui.JobStatus.SUCCEEDED or not job.output_folder:
        print(f"rate {rate}: {job.status}. {job.reason} See 'skytui jobs logs {job.id}'.")
        return 0
    accuracy = json.loads(Path(job.output_folder, result).read_text())["accuracy"]
    print(f"rate {rate}: accuracy {accuracy:.1%}")
    return accuracy


async def sweep(pool: str, rates: list[float], epochs: int) -> None:
    client = skytui.AsyncClient()
    accuracies = await asyncio.gather(*(trial(client, pool, rate, epochs) for rate in rates))
    best, rate = max(zip(accuracies, rates, strict=True))
    if not best:
        raise SystemExit("Every trial failed.")
    print(f"best: rate {rate}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pool")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.001, 0.003, 0.01, 0.03, 0.1, 0.3])
    parser.add_argument("--epochs", type=int, default=10)
    try:
        asyncio.run(sweep(**vars(parser.parse_args())))
    except skytui.SkytuiError as error:
        raise SystemExit(str(error)) from None
