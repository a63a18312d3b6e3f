// Types for `npm run check`. The wheel has no declarations, so these describe the little of dsh that the plugin uses.

type Params = Record<string, any>;
type Methods = Record<string, (params: Params) => Promise<unknown>>;
/** Upstream's exports, by name. */
type Api = Record<string, any>;
type Named = { name: string };

type Header = { id: string; cwd: string; parentSession?: string };
type LogEvent = { type: string; seq: number; data: any; surfaceOp?: unknown };
type Message = { content: { type: string; text?: string }[]; source: { kind: string } };

interface Agent {
  id: string;
  status: 'idle' | 'running';
  ctx: Context;
  inbox: { clear(): void; splice(target: string, start: number, count: number, messages: Message[]): void };
  session: {
    header: Header;
    seq: number;
    append(type: string, data: unknown, options?: object): void;
    deriveMessages(): Message[];
    requestHeader(): object | undefined;
    snapshotEvents(): LogEvent[];
  };
  cancel(cause: { kind: string }): void;
  followup(message: unknown): void;
  steer(message: unknown): void;
  runMaintenance(job: () => Promise<void>): Promise<void>;
  whenIdle(): Promise<void>;
}

type Call = { agent: Agent; callId: string; name: string; arguments: unknown; signal: AbortSignal; concludeTurn(): void };
type Assembly = { tools: Named[]; sections: Named[] };
type Handle = { agent: Agent; dispose(): Promise<void> };

interface Events {
  'agent/assistant-stream'(event: { agent: Agent; frame: { chunk?: { type: string; text?: string } } }): void;
  'agent/created'(event: { agent: Agent }): void;
  'agent/pre-step'(event: { agent: Agent; step: number; messages: Message[] }, next: () => Promise<{ kind: string; messages: Message[] }>): Promise<object>;
  'agent/request'(event: { agent: Agent }, next: () => Promise<Params>): Promise<Params>;
  'approval/request'(): Promise<string>;
  'system-prompt/assemble'(assembly: Assembly, context: { agent?: Agent }, next: () => Promise<Assembly>): Promise<object>;
  'tools/pre-execute'(call: Call, next: () => Promise<{ kind: string; reason?: string }>): Promise<object>;
}

interface Context {
  root: Context;
  fiber: { dispose(): Promise<void> };
  on<K extends keyof Events>(name: K, listener: Events[K], options?: { prepend: boolean }): void;
  get(service: string): any;
  provide(service: string, value: Record<string, (...args: any[]) => unknown>): void;
  loader: { import(name: string): Promise<any>; await(): Promise<void>; entries(): Iterable<{ options: Params }> };
  agents: {
    create(options: Params): Promise<Handle>;
    resume(options: Params): Promise<Handle>;
    get(id: string | undefined): Agent | undefined;
    currentInitiator(): Agent | undefined;
  };
  llm: { resolveCallConfig(call: Params): Promise<unknown>; resolveModelInfo(provider: string, model: string): Promise<{ inputModalities?: string[] }> };
  sessions: { flush(session: Agent['session'] | undefined): Promise<unknown> };
  tools: { get(name: string, agent?: Agent): unknown; register(tool: Params): () => void };
}

/** The connection to Troupe. */
interface Host {
  start(): void;
  flush(): Promise<void>;
  onRequest(serve: (method: string, params: Params) => Promise<unknown>): void;
  notify(method: string, params: Params): void;
  request(method: string, params: Params, signal?: AbortSignal): Promise<any>;
}

type Confinement = { offers(policy: any, tool: string): boolean; stop(policy: any): Promise<void> };
type Plugin = { ctx: Context; api: Api; host: Host; confinement: Confinement };

/** A prompt's settings, as the type settings in Go, and how far its run has come. */
interface Run {
  token: string;
  maxSteps: number;
  backgroundMs: number;
  sandbox: unknown;
  approvals?: boolean;
  firstIdle?: boolean;
  answer?: unknown;
  tools?: Named[];
  agent?: { instructions: string; agentsMd?: boolean; builtin: string[]; call: Params };
  steps: number;
  answered?: boolean;
  faults: number;
  fault?: string;
}

type Recorded = { cwd: string; hadAgent?: boolean };

/** An open root session. */
interface Root extends Handle {
  recorded: Recorded;
  subagents: Set<string>;
  /** The policy of its latest run. */
  sandbox?: unknown;
  /** Set while a run takes steering and may call the model. */
  run?: Run;
  /** Resolves when the latest run's work has ended. */
  ended?: Promise<void>;
}
