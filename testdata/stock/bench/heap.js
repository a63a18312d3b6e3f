// Preloaded into the bundled runtime by the benchmark: records its live heap, in MB, every five seconds.
import { appendFileSync } from 'node:fs';

setInterval(() => {
  globalThis.gc?.();
  appendFileSync(String(process.env.BENCH_HEAP), `${(process.memoryUsage().heapUsed / 2 ** 20).toFixed(1)} `);
}, 5000).unref();
