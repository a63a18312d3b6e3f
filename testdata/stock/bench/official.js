// The official client's side of the benchmark. It takes the job that the Go program in bench/
// gives the Go side, and prints the same measurement.
import { DeepSeekHarness } from '@deepseek-ai/dsh-sdk-client';

/** @type {{ Launch: { Command: string, Args: string[], AddEnv: string[] | null }, Workspace: string, Runs: number, Parallel: number, Answer: string, Notifications: number }} */
const job = JSON.parse(process.argv[2]);
const added = (job.Launch.AddEnv ?? []).map((pair) => pair.split(/=(.*)/s, 2));
const harness = new DeepSeekHarness({
  launch: { command: job.Launch.Command, args: job.Launch.Args, env: { ...process.env, ...Object.fromEntries(added) } },
  cwd: job.Workspace,
});
await harness.start();

const [cpuBefore, began] = [process.cpuUsage(), performance.now()];
let started = 0;

async function work() {
  while (started < job.Runs) {
    const prompt = String(started++);
    const { finalResponse, notifications } = await harness.run(prompt);
    if (finalResponse !== job.Answer + prompt || (job.Notifications > 0 && notifications.length !== job.Notifications)) {
      throw new Error(`run ${prompt} got "${finalResponse}" in ${notifications.length} notifications`);
    }
  }
}
await Promise.all(Array.from({ length: job.Parallel }, work));

const { user, system } = process.cpuUsage(cpuBefore);
const measured = { CPU: (user + system) / 1e6, Wall: (performance.now() - began) / 1000 };
await harness.close();
console.log(JSON.stringify(measured));
