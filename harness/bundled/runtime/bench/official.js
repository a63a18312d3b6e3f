// The official client's side of the benchmark. It takes the job that the Go program in bench/
// gives the Go side, and prints the same measurement.
import { readFileSync } from 'node:fs';
import { DeepSeekHarness } from '@deepseek-ai/dsh-sdk-client';

/** @type {{ Launch: { Command: string, Args: string[], AddEnv: string[] | null }, Workspace: string, Runs: number, Parallel: number, Notifications: number }} */
const job = JSON.parse(process.argv[2]);
const added = (job.Launch.AddEnv ?? []).map((pair) => pair.split(/=(.*)/s, 2));
const harness = new DeepSeekHarness({
  launch: { command: job.Launch.Command, args: job.Launch.Args, env: { ...process.env, ...Object.fromEntries(added) } },
  cwd: job.Workspace,
});
await harness.start();

const [cpuBefore, began] = [process.cpuUsage(), performance.now()];
/** @type {number[]} */
const marks = [];
let [started, finished] = [0, 0];

async function work() {
  while (started < job.Runs) {
    const want = String(started++);
    const { finalResponse, notifications } = await harness.run(`!say ${want}`);
    if (finalResponse !== want || (job.Notifications > 0 && notifications.length !== job.Notifications)) {
      throw new Error(`run ${want} got "${finalResponse}" in ${notifications.length} notifications`);
    }
    if (++finished % 1000 === 0) marks.push((performance.now() - began) / 1000);
  }
}
await Promise.all(Array.from({ length: job.Parallel }, work));

const { user, system } = process.cpuUsage(cpuBefore);
const peak = /VmHWM:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'));
const measured = { CPU: (user + system) / 1e6, Wall: (performance.now() - began) / 1000, PeakMB: Number(peak?.[1]) / 1024, Marks: marks };
await harness.close();

const childTicks = readFileSync('/proc/self/stat', 'utf8').split(') ')[1].split(' ').slice(13, 15); // cutime and cstime
console.log(JSON.stringify({ ...measured, RuntimeCPU: (Number(childTicks[0]) + Number(childTicks[1])) / 100 }));
