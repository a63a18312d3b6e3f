// Types for `npm run check`. The wheel has no declarations, so these describe the little of dsh that the plugin uses.

type Params = Record<string, any>;
type Methods = Record<string, (params: Params) => Promise<unknown>>;
/** Upstream's exports, by name. */
type Api = Record<string, any>;
type Named = { name: string };

type Header = { id: string; cwd: string; createdAt: number; parentSession?: string; origin?: string };
type LogEvent = { type: string; seq: number; data: any; surfaceOp?: unknown };
type Delta = { type: string; text?: string };
type Job = { id: string; owner: string; finishedAt?: number };
type Message = { content: { type: string; text?: string }[]; source: { kind: string } };

interface Agent {
  id: string;
  status: 'idle' | 'running';
  ctx: Context;
  inbox: { clear(): void; splice(target: string, start: number, count: number, messages: Message[]): void };
  session: {
    id: string;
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

interface ToolCall {
  agent: Agent;
  callId: string;
  name: string;
  arguments: unknown;
  signal: AbortSignal;
  concludeTurn(): void;
}

type ToolOutput = { schema: object; render(args: unknown, value: string | object[]): object[] };
type Tool = Named & {
  output: ToolOutput;
  isConcurrencySafe(): boolean;
  execute(args: unknown, call: ToolCall): Promise<string | object[]>;
};
type Step = { agent: Agent; step: number; messages: Message[] };
type Assembly = { tools: Named[]; sections: Named[] };
type Handle = { agent: Agent; dispose(): Promise<void> };

interface Log {
  header: Header;
  inheritedEventCount: number;
  read(from?: number): Promise<{ events: LogEvent[] }>;
  append(events: LogEvent[]): Promise<void>;
  close(): Promise<void>;
}

interface Logs {
  create(header: object, options: object): Promise<Log>;
  open(id: string, access: 'read' | 'write', options?: object): Promise<Log>;
  stat(id: string): Promise<{ header: Header } | undefined>;
  list(): Promise<{ header: Header; sizeBytes?: number }[]>;
  locate(header: Header): { path: string };
}

interface Jobs {
  list(owner: string): Job[];
  kill(id: string, owner: string): unknown;
  wait(id: string, timeoutMs: number, owner: string): Promise<unknown>;
}

interface Events {
  'agent/assistant-stream'(event: { agent: Agent; frame: { chunk?: Delta } }): void;
  'agent/created'(event: { agent: Agent }): void;
  'agent/pre-step'(event: Step, next: () => Promise<{ kind: string; messages: Message[] }>): Promise<object>;
  'agent/request'(event: { agent: Agent }, next: () => Promise<Params>): Promise<Params>;
  'approval/request'(): Promise<string>;
  'system-prompt/assemble'(_: Assembly, context: { agent?: Agent }, next: () => Promise<Assembly>): Promise<object>;
  'tools/pre-execute'(call: ToolCall, next: () => Promise<{ kind: string; reason?: string }>): Promise<object>;
}

interface Context {
  root: Context;
  fiber: { dispose(): Promise<void> };
  on<K extends keyof Events>(name: K, listener: Events[K], options?: { prepend: boolean }): void;
  inject(services: string[], apply: (ctx: Context) => unknown): void;
  get(service: 'jobs'): Jobs | undefined;
  get(service: 'sessionPersistence'): Logs;
  get(service: string): any;
  plugin(service: unknown): Promise<unknown>;
  systemPrompt: { context(section: Named & { order: number; text(context: { agent?: Agent }): string }): void };
  provide(service: string, value: Record<string, (...args: any[]) => unknown>): void;
  loader: { import(name: string): Promise<any>; await(): Promise<void>; entries(): Iterable<{ options: Params }> };
  agents: {
    create(options: Params): Promise<Handle>;
    resume(options: Params): Promise<Handle>;
    get(id: string | undefined): Agent | undefined;
    currentInitiator(): Agent | undefined;
    requireInitiator(): Agent;
  };
  llm: {
    resolveCallConfig(call: Params): Promise<unknown>;
    resolveModelInfo(provider: string, model: string): Promise<{ inputModalities?: string[] }>;
  };
  sessions: { flush(session: Agent['session'] | undefined): Promise<unknown> };
  tools: { get(name: string, agent?: Agent): unknown; register(tool: Tool): () => void };
}

type Notifier = { notify(method: string, params: Params): void };
type Requester = (method: string, params: Params, signal?: AbortSignal) => Promise<any>;
type Serve = (method: string, params: Params) => Promise<unknown>;
type Transport = Notifier & { request: Requester; onRequest(serve: Serve): void; start(): void };
type Protocol = { JsonRpcLineTransport: new (input: unknown, output: { write(frame: string): unknown }) => Transport };
type Connect = (protocol: Protocol, serve: Serve) => void;
type ShowResult = (result: Params, run: Run) => Promise<object[]>;
type StoreImages = (blocks: Params[], call: Params) => Promise<object[]>;

/** A session's sandbox, as the type policy in Go. */
interface Policy {
  sessionId: string;
  mode: string;
  workDir: string;
  output: string;
  read: string[];
  write: string[];
  refusals: { read: string; write: string };
  env: Params;
  addedEnv: Params;
  notice: string;
  bwrap?: Bwrap;
}

/** The type bwrapArgs in package sandbox. */
interface Bwrap {
  before: string[];
  binds: { option: string; path: string; target: string }[];
  after: string[];
}

/** One that replaces a method of an upstream class. */
type Override = (this: any, ...args: any[]) => Promise<any>;

/** A prompt's settings, as the type settings in Go, and how far its run has come. */
interface Run {
  token: string;
  cwd: string;
  sandbox: Policy;
  call: Params;
  stepsLeft: number;
  backgroundMs: number;
  approvals?: boolean;
  firstIdle?: boolean;
  answer?: string;
  tools: (Named & { method: string; parallel: boolean })[];
  withheld: string[];
  unwanted: string[];
  agent?: { instructions: string; builtin: string[]; offered: string[] };
  /** What the host made of the root's latest typed answer. */
  verdict?: Verdict;
}

type Verdict = { accepted: boolean; reply: string; failure?: string };

/** An open root session. */
interface Root extends Handle {
  subagents: Set<string>;
  /** The processes and terminals that it and its subagents have running. */
  processes: Set<Params>;
  /** The policy of its latest run. */
  sandbox?: Policy;
  /** Set while a run takes steering and may call the model. */
  run?: Run;
  /** Resolves when the latest run's work has ended. */
  ended?: Promise<void>;
}
